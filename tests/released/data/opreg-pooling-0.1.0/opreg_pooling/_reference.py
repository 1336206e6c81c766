"""The definition of `Pooling`, one window at a time. It shares no code with the kernels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pooling(data: NDArray[Any], **params: Any) -> NDArray[np.float64]:
    """Pool in float64. The parameters are as `infer` leaves them."""
    kernel, spatial = params["kernel"], tuple(range(2, data.ndim))
    axes = zip(data.shape[2:], kernel, params["stride"], params["pad"], strict=True)
    windows = [
        [slice(max(start, 0), start + width) for start in range(-pad, size + pad - width + 1, step)]
        for size, width, step, pad in axes
    ]
    out = np.empty((*data.shape[:2], *map(len, windows)))
    for pixel in np.ndindex(out.shape[2:]):
        window = data[:, :, *(windows[axis][at] for axis, at in enumerate(pixel))].astype(float)
        if params["pool_type"] == "max":
            out[:, :, *pixel] = window.max(spatial)
        else:
            count = math.prod(kernel if params["count_include_pad"] else window.shape[2:])
            out[:, :, *pixel] = window.sum(spatial) / count
    return out
