"""The `xp` that gradient rules get for NumPy arrays: NumPy, with a faster `sum` and `where`."""

from typing import Any

import numpy as np

from opreg._autodiff.sums import accurate_sum

sum = accurate_sum


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Like `numpy.where`, but `where(mask, 0, array)` multiplies, as branching is slow."""
    is_masking = (
        type(if_true) is int
        and if_true == 0
        and type(condition) is type(if_false) is np.ndarray
        and condition.dtype.kind == "b"
        and if_false.dtype in (np.float16, np.float32, np.float64)
        and if_false.ndim > 0
    )
    if not is_masking:
        return np.where(condition, if_true, if_false)
    # As integers, even Inf and NaN become zero when they are multiplied by False.
    return (if_false.view(f"i{if_false.itemsize}") * ~condition).view(if_false.dtype)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(np, name)
