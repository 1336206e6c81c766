"""Attention written plainly, one head at a time, to judge kernels by."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@np.errstate(all="ignore")
def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
) -> NDArray[Any]:
    """Compute `Attention` in float64, without BLAS."""
    q, k, v = (np.asarray(each).astype(np.float64) for each in (query, key, value))
    masks = np.broadcast_to(True if mask is None else mask, (*q.shape[:3], k.shape[2]))
    factor = max(q.shape[3], 1) ** -0.5 if scale is None else scale
    out = np.zeros((*q.shape[:3], v.shape[3]))
    for n, head in np.ndindex(q.shape[:2]):
        shared, own = head * k.shape[1] // q.shape[1], masks[n, head]
        is_seen, added = (own, 0.0) if own.dtype == bool else (np.ones(own.shape, bool), own)
        is_seen = np.tril(is_seen) if causal else is_seen
        products = np.einsum("qw,kw->qk", q[n, head], k[n, shared])
        scores = np.where(is_seen, products * factor + added, -np.inf)
        weights = np.exp(scores - scores.max(1, keepdims=True, initial=-np.inf))
        means = np.einsum("qk,kw->qw", weights, v[n, shared]) / weights.sum(1, keepdims=True)
        out[n, head] = np.where((is_seen & (added != -np.inf)).any(1, keepdims=True), means, 0)
    return out
