"""`Reduce`, one output at a time."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

REDUCTIONS: dict[str, Any] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "sum_abs": lambda line: np.abs(line).sum(),
    "sum_square": lambda line: line @ line,
    "norm": lambda line: np.hypot.reduce(np.abs(line)),
}


def _of_integers(kind: str, line: NDArray[Any]) -> int:
    """Compute in Python's integers, which hold anything."""
    numbers, limits = line.astype(object), np.iinfo(line.dtype)
    if kind == "mean":
        return int(Fraction(numbers.sum(), len(line)))
    total = math.isqrt(numbers @ numbers) if kind == "norm" else REDUCTIONS[kind](numbers)
    return int(min(max(total, limits.min), limits.max))


def reduce(
    data: ArrayLike, *, kind: str = "sum", axis: Any = None, keepdims: bool = False
) -> NDArray[Any]:
    """Compute `Reduce`."""
    x = np.asarray(data)
    x, is_whole = (x, True) if x.dtype.kind in "iu" else (x.astype(np.float64), False)
    axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: x.ndim - len(axes)], x.dtype)
    for index in np.ndindex(result.shape):
        line = moved[index].ravel()
        result[index] = _of_integers(kind, line) if is_whole else REDUCTIONS[kind](line)
    return np.expand_dims(result, axes) if keepdims else result
