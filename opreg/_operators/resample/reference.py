"""`Resample`, one row and one tap at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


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
