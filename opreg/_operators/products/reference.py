"""The products written plainly, to judge kernels by."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opreg._operators.common.reference import finished, widened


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


@np.errstate(all="ignore")
def matmul(
    a: ArrayLike, b: ArrayLike, *, transpose_a: bool = False, transpose_b: bool = False
) -> NDArray[Any]:
    """Compute `MatMul`, without BLAS."""
    left, right = "km" if transpose_a else "mk", "nk" if transpose_b else "kn"
    return np.asarray(np.einsum(f"...{left},...{right}->...mn", *widened(a, b)))


@np.errstate(all="ignore")
def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    cached: bool = False,
) -> NDArray[Any]:
    """Compute `Attention` in float64, without BLAS."""
    q, k, v = (np.asarray(each).astype(np.float64) for each in (query, key, value))
    masks = np.broadcast_to(True if mask is None else mask, (*q.shape[:3], k.shape[2]))
    factor = max(q.shape[3], 1) ** -0.5 if scale is None else scale
    out = np.zeros((*q.shape[:3], v.shape[3]))
    for n, head in np.ndindex(q.shape[:2]):
        shared, own = head * k.shape[1] // q.shape[1], masks[n, head]
        is_seen, added = (own, 0.0) if own.dtype == bool else (np.ones(own.shape, bool), own)
        is_seen = np.tril(is_seen, (k.shape[2] - q.shape[2]) * cached) if causal else is_seen
        products = np.einsum("qw,kw->qk", q[n, head], k[n, shared])
        scores = np.where(is_seen, products * factor + added, -np.inf)
        weights = np.exp(scores - scores.max(1, keepdims=True, initial=-np.inf))
        means = np.einsum("qk,kw->qw", weights, v[n, shared]) / weights.sum(1, keepdims=True)
        out[n, head] = np.where((is_seen & (added != -np.inf)).any(1, keepdims=True), means, 0)
    return out
