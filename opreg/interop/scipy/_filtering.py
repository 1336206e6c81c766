"""States a filter as calls of `_Filter`: as one call, unless that would copy a large array."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg._problem import Array
from opreg.interop.scipy._calls import invoke
from opreg.interop.scipy._pieces import PIECE_ELEMENTS, extended, whole_lines

LARGEST_COPY = 2**24  # in bytes
# Passes that run as one compute each other's halos again, which pays up to these windows.
_LARGEST_JOINT_PLANE, _LARGEST_JOINT_VOLUME = 5000, 350
_EXACT_IN_FLOAT32 = 2**23
_FLOAT32 = np.finfo(np.float32)


class Pass(NamedTuple):
    """A filter along one axis. Without weights, it is the mean of `taps` elements."""

    axis: int
    taps: int
    weights: Array | None
    start: int
    mode: str


def _sums_dtype(data: Array, out: Array, kernels: Sequence[Array], fill: float) -> str:
    """Choose float32 where it is exact, or where the result is float32 and the numbers fit."""
    if data.dtype.char not in "bBhHf":
        return "float64"
    sizes = [np.abs(each) for each in kernels]
    are_whole = all((each == np.trunc(each)).all() for each in sizes)
    if out.dtype.char == "f":
        if are_whole and data.dtype.kind != "f":  # then SciPy's sums are exact
            gain = math.prod(float(each.sum()) for each in sizes)
            if 256.0**data.itemsize * gain > 2 * _EXACT_IN_FLOAT32:
                return "float64"
        numbers = np.concatenate([*sizes, [abs(fill)]])
        is_normal = (numbers >= _FLOAT32.tiny) & (numbers <= _FLOAT32.max)
        return "float32" if (is_normal | (numbers == 0)).all() else "float64"
    read = [data] if len(kernels) == 1 else [data, out]
    largest = max(abs(fill), *(256.0**array.itemsize for array in read))
    are_small = all(largest * each.sum() <= _EXACT_IN_FLOAT32 for each in sizes)
    return "float32" if are_whole and are_small and float(fill).is_integer() else "float64"


def _as_numbers(array: Array) -> Array:
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def _needs_large_copy(data: Array, out: Array) -> bool:
    if max(data.nbytes, out.nbytes) <= LARGEST_COPY:
        return False
    are_plain = (a.flags.c_contiguous and a.flags.aligned and a.dtype.isnative for a in (data, out))
    return not all(are_plain) or np.may_share_memory(data, out)


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name


def _run(data: Array, weights: Array | None, out: Array, fill: float, **params: Any) -> None:
    border = np.array([fill], np.float64) if fill else None
    invoke("_Filter", data, weights, border, out=out, to=_name(out.dtype), **params)


def _run_passes(data: Array, out: Array, passes: Sequence[Pass], fill: float) -> None:
    kernel, start, modes = [1] * data.ndim, [0] * data.ndim, ["constant"] * data.ndim
    for each in passes:
        kernel[each.axis], start[each.axis], modes[each.axis] = each.taps, each.start, each.mode
    kernels = [np.array([float(p.taps)]) if p.weights is None else p.weights for p in passes]
    weights = None if passes[0].weights is None else np.concatenate(kernels)
    axes, sums = [each.axis for each in passes], _sums_dtype(data, out, kernels, fill)
    if weights is None and out.dtype.char == "d":
        sums = "float64"  # a mean's sums may be exact in float32, but its quotients are not
    _run(data, weights, out, fill, kernel=kernel, start=start, modes=modes, passes=axes, sums=sums)


def _count_joint(passes: Sequence[Pass], fill: float) -> int:
    """Count the leading passes that can run as one, on data that is extended only once."""
    largest = _LARGEST_JOINT_PLANE if len(passes) == 2 else _LARGEST_JOINT_VOLUME
    is_refilled = fill != 0 and any(each.mode == "constant" for each in passes[1:])
    return 1 if is_refilled or math.prod(each.taps for each in passes) > largest else len(passes)


def _unless_overlapping(data: Array, out: Array) -> Array:
    """Copy data that shares memory with the output, unless it does so element for element."""
    places = [(array.ctypes.data, array.strides, array.itemsize) for array in (data, out)]
    return data.copy() if places[0] != places[1] and np.may_share_memory(data, out) else data


def separable(data: Array, passes: Sequence[Pass], out: Array, fill: float) -> None:
    """Filter along one axis after another. `out` may be `data`."""
    if not passes:
        out[...] = data
    data, out = _as_numbers(data), _as_numbers(out)
    while passes:
        if _needs_large_copy(data, out):
            count, data, result = 1, _unless_overlapping(data, out), out
            for piece in whole_lines(data.shape, passes[0].axis):
                _run_passes(data[piece], out[piece], passes[:1], fill)
        else:
            count = _count_joint(passes, fill)
            is_last = count == len(passes)
            result = out if is_last or out.nbytes > LARGEST_COPY else np.empty(out.shape, out.dtype)
            _run_passes(data, result, passes[:count], fill)
        data, passes = result, passes[count:]


def dense(
    data: Array,
    weights: Array,
    out: Array,
    fill: float,
    start: list[int],
    mode: str,
    skip_zeros: bool = False,
) -> None:
    """Correlate with a kernel of the data's rank. The first window begins at `start`."""
    data, out, flat = _as_numbers(data), _as_numbers(out), np.asarray(weights, np.float64).ravel()
    params = {
        "kernel": weights.shape,
        "modes": [mode] * data.ndim,
        "skip_zeros": skip_zeros,
        "sums": _sums_dtype(data, out, [flat], fill),
    }
    if not _needs_large_copy(data, out) or np.may_share_memory(data, out):
        _run(data, flat, out, fill, start=start, shape=out.shape, **params)
        return
    axis = max(range(out.ndim), key=lambda axis: out.shape[axis] / weights.shape[axis])
    taps, within = weights.shape[axis], [*start[:axis], 0, *start[axis + 1 :]]
    rows = max(taps, math.ceil(PIECE_ELEMENTS * out.shape[axis] / out.size))
    dtype = params["sums"] if mode == "constant" and fill else data.dtype
    for first in range(0, out.shape[axis], rows):
        target = out[(slice(None),) * axis + (slice(first, first + rows),)]
        positions = range(first + start[axis], first + start[axis] + target.shape[axis] + taps - 1)
        slab = extended(data, axis, positions, mode, fill, dtype)
        _run(slab, flat, target, fill, start=within, shape=target.shape, **params)


def by_real_parts(
    real_filter: Callable[[Array, Any, Array, float], None],
    data: Array,
    weights: Any,
    out: Array,
    fill: Any,
) -> Array:
    """Run `real_filter(data, weights, out, fill)` on operands that may be complex."""
    is_complex = isinstance(weights, np.ndarray) and weights.dtype.kind == "c"
    if out.dtype.kind != "c":
        real_filter(data, weights, out, fill)
    elif not is_complex:
        real_filter(data.real, weights, out.real, fill.real)
        real_filter(data.imag, weights, out.imag, fill.imag)
    else:
        real_filter(data.real, weights.real, out.real, fill.real)
        real_filter(data.real, weights.imag, out.imag, fill.real)
        if data.dtype.kind == "c" or fill.imag:
            part = np.empty(out.shape, out.real.dtype)
            for factors, total in ((-weights.imag, out.real), (weights.real, out.imag)):
                real_filter(data.imag, factors, part, fill.imag)
                with np.errstate(all="ignore"):
                    total += part
    return out
