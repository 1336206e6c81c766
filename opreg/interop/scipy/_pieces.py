"""Keeps copies cheap: a large array is copied a piece at a time, and temporary ones are reused."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from opreg.convolution import source_positions
from opreg.extend import Array, boxes

PIECE_ELEMENTS = 2**18
LARGEST_COPY = 2**24  # in bytes
_kept: deque[Array] = deque(maxlen=2)


@contextmanager
def spare(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Array]:
    """Lend a temporary array. Touching fresh pages at each call can take longer than the filter."""
    nbytes, memory = math.prod(shape) * dtype.itemsize, np.empty(0, np.uint8)
    with suppress(IndexError):
        memory = _kept.pop() if nbytes <= LARGEST_COPY else memory
    if len(memory) < nbytes:
        memory = np.empty(nbytes, np.uint8)
    yield np.ndarray(shape, dtype, memory)
    if nbytes <= LARGEST_COPY:
        _kept.append(memory)


def whole_lines(shape: tuple[int, ...], axis: int) -> Iterator[tuple[slice, ...]]:
    """Yield the indices of pieces that each have whole lines along `axis`."""
    box = list(shape)
    for other in range(len(shape)):
        if other != axis:
            box[other] = max(1, PIECE_ELEMENTS * box[other] // math.prod(box))
    return boxes(shape, box)


def _beyond(data: Array, positions: range, mode: str, fill: Any) -> Any:
    """Return the values at positions that all lie beyond one end of axis 0."""
    length, is_before = len(data), positions.start < 0
    places = np.arange(positions.start, positions.stop).reshape(-1, *[1] * (data.ndim - 1))
    if mode == "constant":
        return fill
    if mode in ("smooth", "line"):
        ends = data[[0, -1] if mode == "line" else [0, 1] if is_before else [-2, -1]]
        ends = ends.astype(np.promote_types(data.dtype, np.float64))
        slope = (ends[1] - ends[0]) / (length - 1 if mode == "line" else 1)
        return ends[0] + places * slope if is_before else ends[1] + (places - length + 1) * slope
    if mode == "antireflect":
        reach = -positions.start if is_before else positions.stop - length
        near = (data if is_before else data[::-1])[: reach + 1]
        near = near.astype(np.promote_types(data.dtype, np.float64))
        widths = [(reach, 0)] + [(0, 0)] * (data.ndim - 1)
        values = np.pad(near, widths, "reflect", reflect_type="odd")[: len(positions)]
        return values if is_before else values[::-1]
    if mode == "antisymmetric":
        return _beyond(data, positions, "symmetric", fill) * (1.0 - places // length % 2 * 2)
    return data[source_positions(length, positions, mode)]


def extended(data: Array, axis: int, positions: range, mode: str, fill: Any, dtype: Any) -> Array:
    """Return a stretch of one axis, which is a copy if it passes an end.

    `mode` is one of `Filter`'s, or smooth, line, antireflect or antisymmetric, as in `upfirdn`.
    """
    if data.dtype == dtype and positions.start >= 0 and positions.stop <= data.shape[axis]:
        return data[(slice(None),) * axis + (slice(positions.start, positions.stop),)]
    result = np.empty((*data.shape[:axis], len(positions), *data.shape[axis + 1 :]), dtype)
    source, target = data.swapaxes(0, axis), result.swapaxes(0, axis)
    low, high = (max(0, min(end - positions.start, len(positions))) for end in (0, len(source)))
    target[low:high] = source[positions.start + low :][: high - low]
    for border in (slice(0, low), slice(high, None)):
        if positions[border]:
            with np.errstate(all="ignore"):
                target[border] = _beyond(source, positions[border], mode, fill)
    return result
