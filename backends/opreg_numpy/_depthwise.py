"""Sums a tile by einsum, for depthwise layers, whose groups are too small for BLAS to help."""

import numpy as np

from opreg_numpy._tile_size import Tile, ufunc_buffers
from opreg_numpy._windows import Array

# n is the batch, g the groups, c and f the channels and the filters of one.
_TAPS, _PIXELS = "ABCDEF", "UVWXYZ"


def contract(subscripts: str, rank: int, left: Array, right: Array) -> Array:
    """Run einsum, where t stands for all the axes of the taps and p for those of the pixels."""
    subscripts = subscripts.replace("t", _TAPS[:rank]).replace("p", _PIXELS[:rank])
    sums: Array = np.einsum(subscripts, left, right)
    return sums


def buffered(tile: Tile) -> int:
    """Return the elements that einsum may buffer. NumPy 2.0 does for every operand."""
    return ufunc_buffers(3, tile.im2col_size)


def groups_last(weight: Array) -> Array:
    """Copy a weight to (f, c, t, g), so that sums run in vectors along channels-last data."""
    return np.ascontiguousarray(weight.transpose(*range(1, weight.ndim), 0))
