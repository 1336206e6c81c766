"""The window rule: which part of the image a range of outputs reads, and under what pads."""

from typing import NamedTuple

from opreg.convolution._axes import dilated
from opreg.convolution._geometry import Geometry


class Window(NamedTuple):
    """A range of the image on one axis, and a (before, after) pair of which either may crop."""

    source: range
    pad: tuple[int, int]


def window_length(geometry: Geometry, axis: int, outputs: int) -> int:
    """Return the length of dilated and padded image that so many neighbouring outputs span."""
    return (outputs - 1) * geometry.stride[axis] + geometry.span[axis]


def window(geometry: Geometry, axis: int, outputs: range, pad_mode: str) -> Window:
    """Return the window whose convolution, with no other parameter changed, is just `outputs`.

    `outputs` is a range of step 1 on a spatial axis, and not empty. Nor is the source, unless the
    image is: it takes the elements on both sides of a hole, so a pad never stands in for one.
    """
    size, step = geometry.image[axis], geometry.data_dilate[axis]
    # Positions are in the image after data dilation, so they are negative in the leading pad.
    first = outputs.start * geometry.stride[axis] - geometry.pad[axis][0]
    last = first + window_length(geometry, axis, len(outputs)) - 1
    end = dilated(size, step) - 1
    low, high = first, last
    if pad_mode == "reflect":
        low, high = min(first, 2 * end - last), max(last, -first)
    elif pad_mode == "circular" and (first < 0 or last > end):
        low, high = 0, end
    start = max(0, min(low // step, size - 1))
    stop = min(size, max(-(-high // step), 0) + 1)
    before = start * step - first
    after = last - first + 1 - before - dilated(stop - start, step)
    return Window(range(start, stop), (before, after))
