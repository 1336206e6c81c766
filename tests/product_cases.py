"""Calls of Attention with sizes below, at and above those of the compiled tiles and blocks."""

import numpy as np

# Batch, heads, key heads, queries, keys, width, the values' width, and the mask's axes.
_ATTENTION = [
    (1, 1, 1, 1, 1, 1, 1, "k"),
    (2, 6, 2, 1, 1100, 19, 109, "b11k"),
    (1, 2, 2, 5, 9, 64, 64, "hqk"),
    (1, 2, 1, 2, 37, 3, 5, "q1"),
    (2, 4, 2, 7, 7, 2, 1, "bhqk"),
    (1, 3, 1, 11, 83, 33, 70, "qk"),
    (1, 1, 1, 17, 64, 16, 48, "q1"),
    (1, 2, 1, 200, 530, 9, 17, "h1k"),
    (1, 1, 1, 530, 521, 1, 8, "1"),
    (1, 1, 1, 9, 5, 0, 3, "k"),
    (1, 1, 1, 9, 0, 4, 3, "q1"),
]


def attention_calls(dtype, mask):
    """Yield the inputs of each call. The mask is None, "boolean" or "added"."""
    random = np.random.default_rng(0)
    for batch, heads, shared, queries, keys, width, value_width, axes in _ATTENTION:
        shapes = (heads, queries, width), (shared, keys, width), (shared, keys, value_width)
        arrays = [random.standard_normal((batch, *shape)).astype(dtype) for shape in shapes]
        sizes = {"b": batch, "h": heads, "q": queries, "k": keys, "1": 1}
        added = random.standard_normal([sizes[axis] for axis in axes]).astype(dtype)
        masks = {"boolean": [added > -0.5], "added": [np.where(added > -0.5, added, -np.inf)]}
        yield [*arrays, *masks.get(mask, [])]
