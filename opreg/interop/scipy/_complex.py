"""Runs a filter of real numbers on complex operands."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opreg.extend import Array

_RealFilter = Callable[[Array, Any, Array, float], None]


def as_pairs(array: Array) -> Array:
    """View complex numbers as real ones, with the two parts on a new last axis."""
    return array[..., None].view(array.real.dtype)


def _is_complex(weights: Any) -> bool:
    return isinstance(weights, np.ndarray) and weights.dtype.kind == "c"


def by_real_parts(
    real_filter: _RealFilter,
    data: Array,
    weights: Any,
    out: Array,
    fill: Any,
    term_dtype: np.dtype[Any] | None = None,
) -> Array:
    """Run `real_filter(data, weights, out, fill)` on operands that may be complex.

    The terms of the data's imaginary part are rounded to `term_dtype`, which `ndimage` takes from
    the data. By default it is the output's.
    """
    if out.dtype.kind != "c":
        real_filter(data, weights, out, fill)
    elif not _is_complex(weights):
        real_filter(data.real, weights, out.real, fill.real)
        real_filter(data.imag, weights, out.imag, fill.imag)
    else:
        real_filter(data.real, weights.real, out.real, fill.real)
        real_filter(data.real, weights.imag, out.imag, fill.real)
        if data.dtype.kind == "c" or fill.imag:
            part = np.empty(out.shape, term_dtype or out.real.dtype)
            terms = (np.subtract, out.real, weights.imag), (np.add, out.imag, weights.real)
            for combine, total, factors in terms:
                real_filter(data.imag, factors, part, fill.imag)
                with np.errstate(all="ignore"):
                    combine(total, part, out=total)
    return out


def by_parts_together(
    real_filter: _RealFilter,
    data: Array,
    weights: Any,
    out: Array,
    fill: Any,
    term_dtype: np.dtype[Any] | None = None,
) -> Array:
    """Do the same, in one call where it can. The filter must leave a further axis alone."""
    if data.dtype.kind != "c" or _is_complex(weights) or fill.real != fill.imag:
        return by_real_parts(real_filter, data, weights, out, fill, term_dtype)
    real_filter(as_pairs(data), weights, as_pairs(out), fill.real)
    return out
