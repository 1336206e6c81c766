"""`Assemble`, as one assignment between strided views for each piece."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

import opreg


def _view(flat: NDArray[Any], sizes: Any, offset: int, strides: Any) -> NDArray[Any]:
    steps = [
        stride * flat.itemsize * (size > 1) for size, stride in zip(sizes, strides, strict=True)
    ]
    if flat.dtype.hasobject:
        return as_strided(flat[offset:], sizes, steps)
    return np.ndarray(sizes, flat.dtype, flat, offset * flat.itemsize, steps)


class Assemble(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._pieces = [piece for piece in problem.params.pieces if 0 not in piece[1]]

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        flat = out.reshape(-1)
        for number, sizes, offset, strides, target_offset, target_strides in self._pieces:
            source = _view(inputs[number].reshape(-1), sizes, offset, strides)
            _view(flat, sizes, target_offset, target_strides)[...] = source
