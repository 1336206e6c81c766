"""`Assemble` and `Resample`, by listing the position of every element."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _positions(sizes: Any, offset: int, strides: Any) -> NDArray[np.int64]:
    positions = np.array([offset])
    for size, stride in zip(sizes, strides, strict=True):
        positions = np.add.outer(positions, np.arange(size) * stride).ravel()
    return positions


def assemble(*inputs: Any, shape: Any = (), pieces: Any = ()) -> NDArray[Any]:
    result = np.zeros(shape, inputs[0].dtype)
    for number, sizes, source_offset, source_strides, target_offset, target_strides in pieces:
        values = inputs[number].ravel()[_positions(sizes, source_offset, source_strides)]
        result.reshape(-1)[_positions(sizes, target_offset, target_strides)] = values
    return result


def resample(data: Any, indices: Any, weights: Any = None, *, axis: int = 0) -> NDArray[Any]:
    before, length = (slice(None),) * (axis % data.ndim), data.shape[axis]
    picks = indices.shape if weights is None else indices.shape[:-1]
    result = np.zeros((*data.shape[:axis], *picks, *data.shape[axis:][1:]), data.dtype)
    for at, value in np.ndenumerate(indices):
        position = int(value) + length if int(value) < 0 else int(value)
        picked = data[*before, min(max(position, 0), length - 1)]
        if weights is None:
            result[*before, *at] = picked
        else:
            result[*before, *at[:-1]] += weights[at] * picked
    return result
