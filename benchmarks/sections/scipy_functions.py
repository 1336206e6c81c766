"""The functions of `opreg.interop.scipy`, beside SciPy's own."""

import importlib
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.arena import Arena, Entry
from benchmarks.ratios import headline, ratio_table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import Call

_IMAGE, _VOLUME, _SIGNAL = (1024, 1024), (96, 128, 128), (1_000_000,)
_PACKAGES = {OPREG: "opreg.interop.scipy", "SciPy": "scipy"}


class FunctionCall(NamedTuple):
    """A function's call on random data. A tuple among the arguments is a random kernel's shape."""

    function: str
    shape: tuple[int, ...]
    dtype: str
    arguments: list[Any]

    @property
    def name(self) -> str:
        words = ["x".join(map(str, a)) if isinstance(a, tuple) else str(a) for a in self.arguments]
        return f"{self.function}({', '.join(words)}), {len(self.shape)}-D {self.dtype}"

    def prepare(self, package: str) -> Call:
        module, name = self.function.split(".")
        function = getattr(importlib.import_module(f"{package}.{module}"), name)
        random = np.random.default_rng(0).random
        arguments = [
            random(each).astype(self.dtype) if isinstance(each, tuple) else each
            for each in (self.shape, *self.arguments)
        ]
        return lambda: [function(*arguments)]


CALLS = [
    FunctionCall("ndimage.correlate", _IMAGE, "float32", [(3, 3)]),
    FunctionCall("ndimage.correlate", _IMAGE, "float32", [(15, 15)]),
    FunctionCall("ndimage.gaussian_filter", _IMAGE, "float32", [2]),
    FunctionCall("ndimage.gaussian_filter", _IMAGE, "float64", [6]),
    FunctionCall("ndimage.gaussian_filter", _VOLUME, "float32", [2]),
    FunctionCall("ndimage.gaussian_laplace", _IMAGE, "float32", [3]),
    FunctionCall("ndimage.sobel", _IMAGE, "float32", []),
    FunctionCall("ndimage.uniform_filter", _IMAGE, "float32", [9]),
    FunctionCall("ndimage.uniform_filter", _IMAGE, "float64", [101]),
    FunctionCall("signal.convolve2d", _IMAGE, "float64", [(5, 5), "same"]),
    FunctionCall("signal.fftconvolve", _IMAGE, "float32", [(15, 15), "same"]),
    FunctionCall("signal.fftconvolve", _VOLUME, "float32", [(15, 15, 15), "same"]),
    FunctionCall("signal.oaconvolve", _SIGNAL, "float32", [(101,)]),
    FunctionCall("signal.oaconvolve", _SIGNAL, "float32", [(16000,)]),
    FunctionCall("signal.resample_poly", _SIGNAL, "float32", [147, 160]),
]


def same_calls(options: Options) -> Report:
    races = {}
    with Arena(1, options.rounds) as arena:
        for call in options.each(CALLS):
            expected = call.prepare("scipy")()
            entries = {
                library: Entry(library, partial(call.prepare, package), expected)
                for library, package in _PACKAGES.items()
            }
            races[call.name] = arena.race(call.name, entries)
    return Report(ratio_table("call", {"ratio": races}), [headline("SciPy's filters", races)])
