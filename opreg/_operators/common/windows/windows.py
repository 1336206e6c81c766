"""Finds the range of the image that a range of outputs reads, and the padding that it needs."""

from typing import NamedTuple, Protocol

from opreg._operators.common.windows.axes import dilated


class WindowGeometry(Protocol):
    """A window's sizes on each spatial axis, as in `opreg.convolution.Geometry`."""

    @property
    def image(self) -> tuple[int, ...]: ...
    @property
    def result(self) -> tuple[int, ...]: ...
    @property
    def span(self) -> tuple[int, ...]: ...
    @property
    def stride(self) -> tuple[int, ...]: ...
    @property
    def data_dilate(self) -> tuple[int, ...]: ...
    @property
    def pad(self) -> tuple[tuple[int, int], ...]: ...


class PaddedRange(NamedTuple):
    """A range of the image on one axis, and its (before, after) padding. A negative pad crops."""

    source: range
    pad: tuple[int, int]


def window_length(geometry: WindowGeometry, axis: int, outputs: int) -> int:
    """Return how much of the dilated, padded image is read by `outputs` neighbouring outputs."""
    return (outputs - 1) * geometry.stride[axis] + geometry.span[axis]


def window(geometry: WindowGeometry, axis: int, outputs: range, pad_mode: str) -> PaddedRange:
    """Return the slice and the pad with which the operator computes only `outputs` on this axis.

    With a kernel of 3 and a pad of 1, outputs 0 to 3 need elements 0 to 4 and the pad (1, 0).

    `outputs` must have step 1, and not be empty. The slice is empty only if the image is. If the
    outputs start or end in a hole that `data_dilate` made, the slice includes the element beyond
    the hole, because padding need not be zeros and so cannot replace a hole.
    """
    size, step = geometry.image[axis], geometry.data_dilate[axis]
    # Positions are in the image after data dilation, so they are negative in the leading pad.
    first = outputs.start * geometry.stride[axis] - geometry.pad[axis][0]
    last = first + window_length(geometry, axis, len(outputs)) - 1
    end = dilated(size, step) - 1
    low, high = first, last
    if pad_mode == "reflect":
        low, high = min(first, 2 * end - last), max(last, -first)
    elif pad_mode == "symmetric":
        low, high = min(first, 2 * end + 1 - last), max(last, -1 - first)
    elif pad_mode == "circular" and (first < 0 or last > end):
        low, high = 0, end
    start = max(0, min(low // step, size - 1))
    stop = min(size, max(-(-high // step), 0) + 1)
    before = start * step - first
    after = last - first + 1 - before - dilated(stop - start, step)
    return PaddedRange(range(start, stop), (before, after))
