"""States complex products as real ones, for any operator that is linear in two of its inputs.

(a + bi)(c + di) is the block [[c, -d], [d, c]] times the vector [a, b]. A rewrite only chooses the
axes on which the parts lie. It can then multiply `split` numbers by blocks, and `join` the result,
or multiply each part by each and `combine` those terms.
"""

import math
from typing import Any

import numpy as np

from opreg.extend import Array


def split(array: Array, axis: int, dtype: np.dtype[Any]) -> Array:
    """Return a contiguous array's two parts on a new axis. As the last one, that needs no copy."""
    shape = (*array.shape[:axis], 2, *array.shape[axis:])
    if math.prod(shape[axis + 1 :]) == 1 and array.dtype.kind == "c" and array.real.dtype == dtype:
        return array.reshape(-1).view(dtype).reshape(shape)
    parts = np.empty(shape, dtype)
    real, imaginary = np.moveaxis(parts, axis, 0)
    real[...], imaginary[...] = array.real, array.imag
    return parts


def join(parts: Array, axis: int, out: Array) -> None:
    """Undo `split`. The parts may have been reshaped."""
    out.real, out.imag = np.moveaxis(
        parts.reshape(*out.shape[:axis], 2, *out.shape[axis:]), axis, 0
    )


def write_blocks(array: Array, blocks: Array) -> None:
    """Fill `blocks[the product's part, the other factor's part]`. A real factor has one part."""
    blocks[0, 0], blocks[1, 0] = array.real, array.imag
    if blocks.shape[1] == 2:
        blocks[0, 1], blocks[1, 1] = -array.imag, array.real


def combine(terms: Any, out: Array) -> None:
    """Add up `terms[one factor's part][the other's part]`. A real factor has one part."""
    if len(terms) == len(terms[0]) == 2:
        np.subtract(terms[0][0], terms[1][1], out=out.real)
        np.add(terms[0][1], terms[1][0], out=out.imag)
    else:
        out.real, out.imag = terms[0][0], terms[-1][-1]
