"""Calls of the operators that work along axes, in each arrangement, in one tile and in several."""

import numpy as np

SHAPES = [
    (1, 1, 1),
    (1000, 3, 1),
    (6, 3, 1),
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
        yield "Reduce", [data], {"kind": kind, "axis": 1}
        yield "Softmax", [data * 5], {"log": log, "axis": 1}
        if not center:
            yield "Normalize", [data, *noise(2, length, 1)], {"center": False, "axis": 1}
        elif inner > 1:  # a group norm, channels-last
            groups = data.reshape(outer, length, -1, 2)
            yield "Normalize", [groups, *noise(2, inner // 2, 2)], {"axis": (1, 3)}
        else:
            groups = data.reshape(-1, min(outer, 2), length)
            yield "Normalize", [groups, *noise(2, *groups.shape[:2], 1)], {"axis": (1, 2)}
