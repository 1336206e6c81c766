"""What the tests of the Numba backend's tiles share."""

import numpy as np

LAYOUTS = ("channels_first", "channels_last")


def around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1)} - {0})


def small_integers(*shapes, dtype="float32", layout="channels_first"):
    """Operands whose direct sums are exact, so that one wrong term shows."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
    if layout == "channels_last":
        return [np.moveaxis(a, 1, -1).copy() if a.ndim > 1 else a for a in arrays]
    return arrays
