"""Runs IntegerConvolution on any kernel of `Convolution`."""

import dataclasses
import math
from typing import Any

import numpy as np

import opreg
from opreg import Problem, Rewrite, TensorSpec
from opreg.extend import Adapter, Array

LARGEST_PRODUCT = 255**2  # of two bytes, each less its zero point


def _restate(problem: Problem) -> Problem:
    """Choose a float type that holds every sum, and forbid the transforms, which round."""
    largest = LARGEST_PRODUCT * math.prod(problem.inputs["weight"].shape[1:])
    dtype = np.float32 if largest <= 2**24 else np.float64
    return opreg.restate(
        dataclasses.replace(problem, accuracy="strict"),
        operator="Convolution",
        inputs={name: TensorSpec(problem.inputs[name].shape, dtype) for name in ("data", "weight")},
        constants={"weight"}.intersection(problem.constants),
    )


class _InFloats(Adapter):
    def pack(self, name: str, array: Array) -> Any:
        return super().pack(name, array) if name == "weight" else array

    def run(self, out: Array, packed: dict[str, Any]) -> None:
        # The zero point comes off before the padding goes on, so padding counts as the zero point.
        zero, dtype = packed.get("data_zero_point", 0), self.inner.output.dtype
        super().run(out, packed | {"data": np.subtract(packed["data"], zero, dtype=dtype)})

    def restore(self, result: Array, out: Array) -> None:
        out[...] = result if result.dtype == np.float32 else result.astype(np.int64)


IN_FLOATS = Rewrite("sum in floats", _restate, _InFloats, lossless=True, target="Convolution")
