"""The normalisations and reductions as their definitions, in float64."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_REDUCTIONS: dict[str, Any] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "sum_abs": lambda line: np.abs(line).sum(),
    "sum_square": lambda line: line @ line,
    "norm": lambda line: np.hypot.reduce(np.abs(line)),
}


@np.errstate(all="ignore")
def softmax(data: ArrayLike, *, axis: int = -1, log: bool = False) -> NDArray[Any]:
    """Compute `Softmax`."""
    x = np.asarray(data, np.float64)
    lowered = x - x.max(axis, keepdims=True, initial=-math.inf)
    logs: NDArray[Any] = lowered - np.logaddexp.reduce(lowered, axis, keepdims=True)
    return logs if log else np.exp(logs)


@np.errstate(all="ignore")
def normalize(
    data: ArrayLike,
    gamma: Any = None,
    beta: Any = None,
    *,
    axis: int | tuple[int, ...] = -1,
    center: bool = True,
    eps: float = 1e-5,
) -> NDArray[Any]:
    """Compute `Normalize`."""
    x = np.asarray(data, np.float64)
    count = np.ones_like(x).sum(axis, keepdims=True)
    if center:
        x = x - x.sum(axis, keepdims=True) / count
    x = x / np.sqrt((x**2).sum(axis, keepdims=True) / count + eps)
    return np.asarray(x * (1 if gamma is None else gamma) + (0 if beta is None else beta))


def layer_norm(
    data: ArrayLike, gamma: Any = None, beta: Any = None, *, axis: int = -1, eps: float = 1e-5
) -> NDArray[Any]:
    """Compute `LayerNorm`."""
    return normalize(np.swapaxes(data, axis, -1), gamma, beta, eps=eps).swapaxes(axis, -1)


def _of_integers(kind: str, line: NDArray[Any]) -> int:
    """Compute in Python's integers, which hold anything."""
    numbers, limits = line.astype(object), np.iinfo(line.dtype)
    if kind == "mean":
        return int(Fraction(numbers.sum(), len(line)))
    total = math.isqrt(numbers @ numbers) if kind == "norm" else _REDUCTIONS[kind](numbers)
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
        result[index] = _of_integers(kind, line) if is_whole else _REDUCTIONS[kind](line)
    return np.expand_dims(result, axes) if keepdims else result
