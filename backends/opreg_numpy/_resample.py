"""`Resample`, as one `take` for each tap."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opreg


class Resample(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        # float16 is summed in float32.
        is_half = problem.output.dtype == np.float16
        self._sums = np.dtype(np.float32) if is_half else problem.output.dtype
        if "weights" in problem.inputs:
            self.workspace = 3 * math.prod(problem.output.shape) * self._sums.itemsize

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, indices, *weights = inputs
        positions = np.where(indices < 0, indices + data.shape[1], indices).T
        if not weights:
            data.take(positions[0], axis=1, out=out, mode="clip")
            return
        total = np.zeros(out.shape, self._sums)
        for tap, factors in zip(positions, weights[0].astype(self._sums).T, strict=True):
            total += data.take(tap, axis=1, mode="clip") * factors[:, None]
        out[...] = total
