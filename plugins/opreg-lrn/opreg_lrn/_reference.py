"""The definition of `LRN`, one channel at a time. It shares no code with the kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def lrn(
    data: NDArray[Any], *, nsize: int, alpha: float, beta: float, knorm: float
) -> NDArray[np.float64]:
    """Normalise in float64. The parameters are as `infer` leaves them."""
    out = np.empty(data.shape)
    for channel in range(data.shape[1]):
        window = data[:, max(channel - nsize // 2, 0) : channel + nsize // 2 + 1].astype(float)
        out[:, channel] = data[:, channel] / (knorm + alpha / nsize * (window**2).sum(1)) ** beta
    return out
