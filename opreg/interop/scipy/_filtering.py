"""States a filter as calls of `Filter`: as one call, unless that would copy a large array."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from opreg.extend import Array, dtype_name
from opreg.interop.scipy._arithmetic import Arithmetic, folds_of, ndimage_arithmetic
from opreg.interop.scipy._calls import invoke
from opreg.interop.scipy._pieces import LARGEST_COPY, PIECE_ELEMENTS, extended, spare, whole_lines

# Passes that run as one compute each other's halos again, which pays up to these windows.
_LARGEST_JOINT_PLANE, _LARGEST_JOINT_VOLUME = 5000, 350


class Pass(NamedTuple):
    """A filter along one axis. Without weights, it is the mean of `taps` elements."""

    axis: int
    taps: int
    weights: Array | None
    start: int
    mode: str


def _as_numbers(array: Array) -> Array:
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def _needs_large_copy(data: Array, out: Array, weights: Array | None, fill: complex) -> bool:
    if max(data.nbytes, out.nbytes) <= LARGEST_COPY:
        return False
    if out.dtype.kind == "c" and (fill or (weights is not None and weights.dtype.kind == "c")):
        return True  # `Filter` keeps the parts in arrays of their own
    are_plain = (a.flags.c_contiguous and a.flags.aligned and a.dtype.isnative for a in (data, out))
    return not all(are_plain) or np.may_share_memory(data, out)


def _run(data: Array, weights: Array | None, out: Array, fill: complex, **params: Any) -> None:
    border = np.array([fill if fill.imag else float(fill.real)]) if fill else None
    if data.flags.c_contiguous and not np.may_share_memory(data, out):
        invoke("Filter", data, weights, border, out=out, to=dtype_name(out.dtype), **params)
        return
    with spare(data.shape, data.dtype) as copy:
        copy[...] = data
        invoke("Filter", copy, weights, border, out=out, to=dtype_name(out.dtype), **params)


def _run_passes(data: Array, out: Array, passes: Sequence[Pass], fill: complex) -> None:
    kernel, start, modes = [1] * data.ndim, [0] * data.ndim, ["constant"] * data.ndim
    for each in passes:
        kernel[each.axis], start[each.axis], modes[each.axis] = each.taps, each.start, each.mode
    params = {"kernel": kernel, "start": start, "modes": modes, "passes": [p.axis for p in passes]}
    kernels = [each.weights for each in passes if each.weights is not None]
    if not kernels:
        _run(data, None, out, fill, **params)
        return
    folds = [fold for each in kernels for fold in folds_of(each)]
    how = ndimage_arithmetic(data.dtype, out.dtype, kernels, fill, any(folds))
    _run(data, np.concatenate(kernels), out, fill, folds=folds, **how._asdict(), **params)


def _count_joint(shape: tuple[int, ...], passes: Sequence[Pass], fill: complex) -> int:
    """Count the leading passes that can run as one, on data that is extended only once."""
    if passes[0].weights is None or any(2 * p.taps > shape[p.axis] for p in passes[1:]):
        return 1  # a running sum needs whole lines, and a short axis would be mostly halo
    largest = _LARGEST_JOINT_PLANE if len(passes) == 2 else _LARGEST_JOINT_VOLUME
    is_refilled = fill != 0 and any(each.mode == "constant" for each in passes[1:])
    return 1 if is_refilled or math.prod(each.taps for each in passes) > largest else len(passes)


def _unless_overlapping(data: Array, out: Array) -> Array:
    """Copy data that shares memory with the output, unless it does so element for element."""
    places = [(array.ctypes.data, array.strides, array.itemsize) for array in (data, out)]
    return data.copy() if places[0] != places[1] and np.may_share_memory(data, out) else data


def separable(data: Array, passes: Sequence[Pass], out: Array, fill: complex) -> Array:
    """Filter along one axis after another. `out` may be `data`."""
    if not passes:
        out[...] = data
    filled, data, out = out, _as_numbers(data), _as_numbers(out)
    groups: list[Sequence[Pass]] = []
    while passes:
        is_in_pieces = _needs_large_copy(out if groups else data, out, passes[0].weights, fill)
        count = 1 if is_in_pieces else _count_joint(data.shape, passes, fill)
        groups.append(passes[:count])
        passes = passes[count:]
    takes_turns = len(groups) > 1 and out.nbytes <= LARGEST_COPY and data.nbytes <= LARGEST_COPY
    with spare(out.shape, out.dtype) if takes_turns else nullcontext(out) as other:
        for number, group in enumerate(groups):
            result = out if (len(groups) - number) % 2 else other
            if _needs_large_copy(data, result, group[0].weights, fill):
                data = _unless_overlapping(data, result)
                for piece in whole_lines(data.shape, group[0].axis):
                    _run_passes(data[piece], result[piece], group, fill)
            else:
                _run_passes(data, result, group, fill)
            data = result
    return filled


def dense(
    data: Array,
    weights: Array,
    out: Array,
    fill: complex,
    start: list[int],
    mode: str,
    how: Arithmetic,
) -> Array:
    """Correlate along the axes that the kernel has. The first window begins at `start`."""
    weights = np.expand_dims(weights, tuple(range(weights.ndim, data.ndim)))
    start = start + [0] * (data.ndim - len(start))
    filled, data, out = out, _as_numbers(data), _as_numbers(out)
    flat = np.asarray(weights, np.promote_types(weights.dtype, np.float64)).ravel()
    params = {"kernel": weights.shape, "modes": [mode] * data.ndim, **how._asdict()}
    if not _needs_large_copy(data, out, flat, fill) or np.may_share_memory(data, out):
        _run(data, flat, out, fill, start=start, shape=out.shape, **params)
        return filled
    axis = max(range(out.ndim), key=lambda axis: out.shape[axis] / weights.shape[axis])
    taps, within = weights.shape[axis], [*start[:axis], 0, *start[axis + 1 :]]
    rows = max(taps, math.ceil(PIECE_ELEMENTS * out.shape[axis] / out.size))
    dtype: Any = how.sums if mode == "constant" and fill else data.dtype
    if data.dtype.kind == "c" or fill.imag:
        dtype = np.promote_types(dtype, np.complex64)
    for first in range(0, out.shape[axis], rows):
        target = out[(slice(None),) * axis + (slice(first, first + rows),)]
        positions = range(first + start[axis], first + start[axis] + target.shape[axis] + taps - 1)
        slab = extended(data, axis, positions, mode, fill if fill.imag else fill.real, dtype)
        _run(slab, flat, target, fill, start=within, shape=target.shape, **params)
    return filled
