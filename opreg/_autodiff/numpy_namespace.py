"""NumPy's namespace as `backward` hands it to a rule, with two functions that suit gradients."""

from typing import Any

import numpy as np

from opreg._autodiff.sums import accurate_sum

sum = accurate_sum


def where(condition: Any, chosen: Any, other: Any) -> Any:
    """Do as `numpy.where` does. That branches, so it is slow to zero a random half of an array."""
    is_masking = (
        type(chosen) is int
        and chosen == 0
        and type(condition) is type(other) is np.ndarray
        and condition.dtype.kind == "b"
        and other.dtype in (np.float16, np.float32, np.float64)
        and other.ndim > 0
    )
    if not is_masking:
        return np.where(condition, chosen, other)
    # As integers, even Inf and NaN become zero when they are multiplied by False.
    return (other.view(f"i{other.itemsize}") * ~condition).view(other.dtype)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(np, name)
