"""The normalisations as their definitions, in float64."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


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
