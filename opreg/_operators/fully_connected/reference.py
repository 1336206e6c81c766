"""FullyConnected written plainly, to judge kernels by.

It imports only another reference, so that it cannot share a mistake with what it checks.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opreg._operators.activation.reference import finished, widened


@np.errstate(all="ignore")
def fully_connected(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    *,
    flatten: bool = True,
    activation: str | None = None,
    slope: float = 0.01,
    **_: Any,
) -> NDArray[Any]:
    """Compute `FullyConnected`, without BLAS."""
    x, w, b, r = widened(data, weight, bias, residual)
    if flatten:
        x = x.reshape(len(x), math.prod(x.shape[1:]))
    return finished(np.einsum("...f,hf->...h", x, w), [b, r], activation, slope)
