"""Calls of the operators on lines, in each arrangement, in one tile and in several."""

import numpy as np

SHAPES = [
    (1, 1, 1),
    (1000, 3, 1),
    (6, 11, 1),
    (300, 83, 1),
    (2, 2100, 1),
    (2, 40, 6),
    (1, 3, 1202),
    (3, 700, 34),
]


def calls(kind, log, center, dtype):
    """Yield the operator, the inputs and the parameters of each call."""
    random = np.random.default_rng(0)

    def noise(*shape):
        return random.standard_normal(shape).astype(dtype)

    for outer, length, inner in SHAPES:
        data = noise(outer, length, inner)
        yield "Reduce", [data], {"kind": kind}
        yield "Softmax", [data * 5], {"log": log}
        if center:
            factors = noise(2, outer // 2 if outer % 2 == 0 else 1, 1, inner)
            yield "Normalize", [data, *factors], {"group": min(outer * inner, 2)}
        else:
            yield "Normalize", [data, *noise(2, 1, length, 1)], {"center": False}
