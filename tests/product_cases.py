"""Calls of the products, with sizes below, at and above those of the compiled tiles and blocks."""

import itertools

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
    (1, 1, 1, 790, 521, 1, 8, "1"),
    (1, 1, 1, 9, 5, 0, 3, "k"),
    (1, 1, 1, 9, 0, 4, 3, "q1"),
]
# The leading axes of a and of b, the rows, the depth and the columns.
_MATMUL = [
    ((), (), 1, 1, 1),
    ((2,), (2,), 3, 70, 237),
    ((2, 1), (3,), 5, 19, 9),
    ((3, 2), (3, 1), 4, 3, 21),
    ((), (2,), 6, 0, 5),
    ((), (), 2, 0, 5),
    ((), (), 7, 8, 48),
    ((2,), (2,), 150, 37, 1),
    ((), (), 13, 2100, 3),
    ((), (), 71, 400, 350),
    ((), (), 4, 300, 1500),
]


def matmul_calls(dtype):
    """Yield a, b, the parameters and the product. They are whole numbers, so it is exact."""
    random = np.random.default_rng(0)
    for of_a, of_b, rows, depth, columns in _MATMUL:
        shapes = (*of_a, rows, depth), (*of_b, depth, columns)
        a, b = (random.integers(-4, 5, shape).astype(dtype) for shape in shapes)
        for ta, tb in itertools.product((False, True), repeat=2):
            given = (x.swapaxes(-1, -2).copy() if t else x for x, t in ((a, ta), (b, tb)))
            yield *given, {"transpose_a": ta, "transpose_b": tb}, a @ b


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
