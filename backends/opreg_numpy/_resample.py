"""`Resample`, as one `take` for each tap."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opreg


class Resample(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._axis = problem.params.axis
        # float16 is summed in float32.
        is_half = problem.output.dtype == np.float16
        self._sums = np.dtype(np.float32) if is_half else problem.output.dtype
        if "weights" in problem.inputs:
            self.workspace = 3 * math.prod(problem.output.shape) * self._sums.itemsize

    @np.errstate(all="ignore")
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, indices, *weights = inputs
        axis = self._axis
        positions = np.where(indices < 0, indices + data.shape[axis], indices)
        if not weights:
            data.take(positions, axis, out, mode="clip")
            return
        total, factors = np.zeros(out.shape, self._sums), weights[0].astype(self._sums)
        for tap in range(indices.shape[-1]):
            column = factors[..., tap, *[None] * (-1 - axis)]
            total += data.take(positions[..., tap], axis, mode="clip") * column
        out[...] = total
