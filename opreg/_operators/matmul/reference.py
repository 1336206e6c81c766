"""MatMul written plainly, to judge kernels by."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opreg._operators.activation.reference import widened


@np.errstate(all="ignore")
def matmul(
    a: ArrayLike, b: ArrayLike, *, transpose_a: bool = False, transpose_b: bool = False
) -> NDArray[Any]:
    """Compute `MatMul`, without BLAS."""
    left, right = "km" if transpose_a else "mk", "nk" if transpose_b else "kn"
    return np.asarray(np.einsum(f"...{left},...{right}->...mn", *widened(a, b)))
