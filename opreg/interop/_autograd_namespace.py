"""The array functions that a gradient rule gets as `xp` when autograd differentiates it.

They are those of `autograd.numpy`, except for three that it cannot differentiate as they are.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defjvp, defvjp, primitive


def asarray(array: Any) -> Any:
    """Leave the array as it is: autograd's functions take NumPy's arrays beside its own."""
    return array


def zeros_like(array: Any, dtype: Any = None) -> Any:
    return np.zeros(array.shape, array.dtype if dtype is None else dtype)


def _cast(array: Any, dtype: Any) -> Any:
    return np.asarray(array if np.dtype(dtype).kind == "c" else np.real(array), dtype)


# Derivatives are cast too, which undoes the float64 that some of autograd's own rules bring in.
astype = primitive(_cast)
defvjp(astype, lambda _, array, dtype: lambda grad: astype(grad, array.dtype))
defjvp(astype, "same")


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(anp, name)
