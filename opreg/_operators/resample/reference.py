"""`Resample`, one row and one tap at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def resample(data: Any, indices: Any, weights: Any = None) -> NDArray[Any]:
    outer, length, inner = data.shape
    result = np.zeros((outer, len(indices), inner), data.dtype)
    for (row, tap), value in np.ndenumerate(indices):
        position = int(value) + length if int(value) < 0 else int(value)
        picked = data[:, min(max(position, 0), length - 1)]
        result[:, row] = picked if weights is None else result[:, row] + weights[row, tap] * picked
    return result
