"""What a small call costs at a size that the process has not seen, beyond its usual time."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import opreg
from benchmarks.arena import Arena
from benchmarks.page import table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report

_FILTERED = range(260, 292)  # smaller images are left to SciPy
_UNTIMED, _TIMED = 20, 200


def _layer(layout: str, weight: tuple[int, ...]) -> Callable[[np.ndarray], Any]:
    values = np.random.default_rng(0).standard_normal(weight, np.float32)
    return opreg.bind("Convolution", weight=values, pad=1, layout=layout)


def _filter(name: str, *arguments: Any) -> Callable[[np.ndarray], Any]:
    from opreg.interop.scipy import ndimage

    return lambda image: getattr(ndimage, name)(image, *arguments)


class _Case(NamedTuple):
    """A function of an image, which has these axes before and after its height and width."""

    name: str
    prepare: Callable[[], Callable[[np.ndarray], Any]]
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    sides: range = range(32, 64)


_CASES = (
    _Case("a bound 3x3 layer", partial(_layer, "channels_first", (32, 32, 3, 3)), (1, 32)),
    _Case("the same, channels-last", partial(_layer, "channels_last", (32, 3, 3, 32)), (1,), (32,)),
    _Case("ndimage.gaussian_filter(2)", partial(_filter, "gaussian_filter", 2), sides=_FILTERED),
    _Case(
        "ndimage.correlate(3x3)",
        partial(_filter, "correlate", np.sin(np.eye(3) + 1)),
        sides=_FILTERED,
    ),
)


def _measure(case: _Case) -> tuple[float, float]:
    """Return the median seconds of a call at a known size, and the more that a first one takes."""
    call, random, known, extra = case.prepare(), np.random.default_rng(0), [], []
    sizes = random.permutation([(height, width) for height in case.sides for width in case.sides])
    for size in sizes[: _UNTIMED + _TIMED]:
        image = random.standard_normal((*case.before, *size, *case.after), np.float32)
        stamps = [time.perf_counter()]
        for _ in range(2):
            call(image)
            stamps.append(time.perf_counter())
        first, second = np.diff(stamps)
        known.append(second)
        extra.append(first - second)
    return statistics.median(known[_UNTIMED:]), statistics.median(extra[_UNTIMED:])


def cost_of_a_new_size(options: Options) -> Report:
    with Arena(1, options.rounds) as arena:
        rows = [
            [case.name, *(f"{seconds * 1e6:.0f}" for seconds in arena.run(OPREG, _measure, case))]
            for case in options.each(_CASES)
        ]
    return Report(table(["call", "µs at a known size", "more at a new one"], rows))
