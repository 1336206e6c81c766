"""The `xp` that gradient rules get for NumPy arrays: NumPy, with a faster `sum` and `where`.

NumPy adds along a leading axis one row at a time, in the array's own dtype, which is slow for short
rows and inexact for many. Here BLAS takes short sums, as products with ones, and float64 the rest.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opreg._problem import Array

# The most terms that BLAS adds down a column, and along a row, where each lane takes a share.
_COLUMN_TERMS = 256
_ROW_TERMS = 4096
# The most elements in one BLAS call. More would wake its threads, which spin beside a kernel's.
_BLOCK = 1 << 17
# BLAS is slow on rows shorter than this, and does not repay the calls on fewer elements.
_SHORT_ROW = 32
_FEW = 1 << 12

_ONES = {np.dtype(dtype): np.ones(_ROW_TERMS, dtype) for dtype in (np.float32, np.float64)}

_Axes = int | tuple[int, ...] | None


@functools.lru_cache(maxsize=256)
def _around_kept(shape: tuple[int, ...], axis: _Axes) -> tuple[int, tuple[int, ...], int] | None:
    """Return the count before the axes that are kept, their sizes, and the count after them.

    Return None unless some axes are kept, and those are neighbours.
    """
    summed = range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape))
    kept = [each for each in range(len(shape)) if each not in summed]
    if not kept or kept[-1] - kept[0] >= len(kept):
        return None
    start, stop = kept[0], kept[-1] + 1
    return math.prod(shape[:start]), shape[start:stop], math.prod(shape[stop:])


def _column_sums(matrix: Array) -> Array:
    rows, width = matrix.shape
    ones = _ONES[matrix.dtype]
    abreast = -(-_SHORT_ROW // width)  # short rows are laid end to end
    depth = max(1, min(rows // abreast, _COLUMN_TERMS, _BLOCK // (abreast * width)))
    whole = rows - rows % (abreast * depth)
    partial = ones[:depth] @ matrix[:whole].reshape(-1, depth, abreast * width)
    total: Array = np.add.reduce(partial.reshape(-1, width), 0, np.float64)
    if whole < rows:
        total += np.ones(rows - whole, matrix.dtype) @ matrix[whole:]
    return total


def _row_sums(matrix: Array) -> Array:
    rows, width = matrix.shape
    ones = _ONES[matrix.dtype]
    if width > _ROW_TERMS:
        whole = width - width % _ROW_TERMS
        partial = np.vecdot(matrix[:, :whole].reshape(rows, -1, _ROW_TERMS), ones)
        total: Array = np.add.reduce(partial, 1, np.float64)
        total += np.vecdot(matrix[:, whole:], ones[: width - whole])
        return total
    total, step = np.empty(rows, matrix.dtype), _BLOCK // width
    for start in range(0, rows, step):
        np.dot(matrix[start : start + step], ones[:width], out=total[start : start + step])
    return total


def _wide_sum(array: Array, axis: _Axes) -> Any:
    is_for_blas = array.size > _FEW and array.dtype in _ONES and array.flags.c_contiguous
    if not is_for_blas or (found := _around_kept(array.shape, axis)) is None:
        return np.add.reduce(array, axis, np.complex128 if array.dtype.kind == "c" else np.float64)
    before, kept, after = found
    if after >= min(_SHORT_ROW, before + 1):
        by_row = _row_sums(array.reshape(-1, after)).reshape(before, *kept)
        return np.add.reduce(by_row, 0, np.float64)
    by_column = _column_sums(array.reshape(before, -1)).reshape(*kept, after)
    return by_column[..., 0] if after == 1 else by_column @ np.ones(after)


def sum(array: Any, axis: _Axes = None, *, keepdims: bool = False) -> Any:
    """Like `numpy.sum`, but accurate to the array's dtype however many terms there are."""
    array = np.asarray(array)
    if array.dtype.kind in "biu":
        return array.sum(axis, keepdims=keepdims)
    total = _wide_sum(array, axis).astype(array.dtype)
    if keepdims:
        return np.expand_dims(total, tuple(range(array.ndim)) if axis is None else axis)
    return total


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Like `numpy.where`, but `where(mask, 0, array)` multiplies, as branching is slow."""
    is_masking = (
        type(if_true) is int
        and if_true == 0
        and type(condition) is type(if_false) is np.ndarray
        and condition.dtype.kind == "b"
        and if_false.dtype in (np.float16, np.float32, np.float64)
        and if_false.ndim > 0
    )
    if not is_masking:
        return np.where(condition, if_true, if_false)
    # As integers, even Inf and NaN become zero when they are multiplied by False.
    return (if_false.view(f"i{if_false.itemsize}") * ~condition).view(if_false.dtype)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(np, name)
