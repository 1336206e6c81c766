"""The operators that move data: `Assemble` and `Resample`."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

import opreg
from opreg.extend import Array


def _view(flat: Array, sizes: Any, offset: int, strides: Any) -> Array:
    steps = [
        stride * flat.itemsize * (size > 1) for size, stride in zip(sizes, strides, strict=True)
    ]
    if flat.dtype.hasobject:
        return as_strided(flat[offset:], sizes, steps)
    return np.ndarray(sizes, flat.dtype, flat, offset * flat.itemsize, steps)


class Assemble(opreg.Op):
    """Makes one assignment between strided views for each piece."""

    def __init__(self, problem: opreg.Problem) -> None:
        self._pieces = [piece for piece in problem.params.pieces if 0 not in piece[1]]

    def compute(self, out: Array, *inputs: Any) -> None:
        flat = out.reshape(-1)
        for number, sizes, offset, strides, target_offset, target_strides in self._pieces:
            source = _view(inputs[number].reshape(-1), sizes, offset, strides)
            _view(flat, sizes, target_offset, target_strides)[...] = source


class Resample(opreg.Op):
    """Makes one `take` for each tap."""

    def __init__(self, problem: opreg.Problem) -> None:
        self._axis = problem.params.axis
        is_half = problem.output.dtype.name in ("float16", "bfloat16")
        self._sums = np.dtype(np.float32) if is_half else problem.output.dtype
        if "weights" in problem.inputs:
            self.workspace = 3 * math.prod(problem.output.shape) * self._sums.itemsize

    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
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
