"""On one axis, which parts of the image and of the result meet, seen from a tile of either.

Every part is stated with zero padding. Under another `pad_mode` it is a stretch of the image as
dilated and padded, with the copies that make it, so a circular pad reads just the far edge.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opreg.convolution._axes import dilated
from opreg.convolution._geometry import Geometry
from opreg.convolution._windows import window, window_length


class Copy(NamedTuple):
    """Places in a part, and the neighbouring elements that fill them. A lone one fills them all."""

    places: range
    source: range

    def within(self, bounds: range) -> "Copy":
        """Keep what comes from `bounds`, and count the source from their start."""
        start = max(self.source.start, bounds.start)
        stop = max(start, min(self.source.stop, bounds.stop))
        places = self.places
        if stop - start < len(self.source):
            places = places[start - self.source.start : stop - self.source.start]
        return Copy(places, range(start - bounds.start, stop - bounds.start))


class Part(NamedTuple):
    """What is taken from one axis of an array. A place that no copy fills is zero."""

    length: int
    copies: tuple[Copy, ...]

    @classmethod
    def of(cls, source: range) -> "Part":
        return cls(len(source), (Copy(range(len(source)), source),) if source else ())

    def within(self, bounds: range) -> "Part":
        copies = (copy.within(bounds) for copy in self.copies)
        return Part(self.length, tuple(copy for copy in copies if copy.source))


class Reach(NamedTuple):
    """A part of the image that gives a range of the result when it is padded so with zeros."""

    image: Part
    result: range
    pad: tuple[int, int]


def reach_of_result(geometry: Geometry, axis: int, tile: range, pad_mode: str) -> Reach:
    """Return all of the image that a range of the result reads."""
    if pad_mode == "zeros":
        source, pad = window(geometry, axis, tile, pad_mode)
        return Reach(Part.of(source), tile, pad)
    first = tile.start * geometry.stride[axis] - geometry.pad[axis][0]
    positions = range(first, first + window_length(geometry, axis, len(tile)))
    return Reach(_stretch(geometry, axis, positions, pad_mode), tile, (0, 0))


def reaches_of_image(geometry: Geometry, axis: int, tile: range, pad_mode: str) -> list[Reach]:
    """Return the ranges of the result that read a range of the image, or the pad's copies of it."""
    step, before = geometry.data_dilate[axis], geometry.pad[axis][0]
    stride, span = geometry.stride[axis], geometry.span[axis]
    if pad_mode != "zeros":
        stretches = _appearances(geometry, axis, tile, pad_mode)
    else:
        stretches = [range(tile.start * step, dilated(tile.stop, step))] if tile else []
    reaches = []
    for positions in stretches:
        first, last = positions[0] + before, positions[-1] + before
        start = max(0, -((span - 1 - first) // stride))
        result = range(start, min(geometry.result[axis], last // stride + 1))
        if result:
            is_plain = pad_mode == "zeros"
            image = Part.of(tile) if is_plain else _stretch(geometry, axis, positions, pad_mode)
            pad = (first - start * stride, result[-1] * stride + span - 1 - last)
            reaches.append(Reach(image, result, pad))
    return reaches


def _appearances(geometry: Geometry, axis: int, tile: range, pad_mode: str) -> list[range]:
    """Return the stretches of the dilated and padded image that hold a tile's elements."""
    first = -geometry.pad[axis][0]
    padded = range(first, first + window_length(geometry, axis, geometry.result[axis]))
    stretches: list[range] = []
    for places, _ in _stretch(geometry, axis, padded, pad_mode).within(tile).copies:
        start, last = sorted((padded[places[0]], padded[places[-1]]))
        if stretches and start - stretches[-1].stop < geometry.data_dilate[axis]:
            start = stretches.pop().start
        stretches.append(range(start, last + 1))
    return stretches


def _stretch(geometry: Geometry, axis: int, positions: range, pad_mode: str) -> Part:
    """Return some positions of the dilated image, whose leading pad has the negative ones."""
    step = geometry.data_dilate[axis]
    copies = []
    for places, source in _runs(dilated(geometry.image[axis], step), positions, pad_mode):
        if step > 1:  # leave out the holes
            skipped = -source.start % step
            places = places[skipped::step] if len(source) > 1 else places
            source = range((source.start + skipped) // step, source[-1] // step + 1)
        if source:
            copies.append(Copy(places, source))
    return Part(len(positions), tuple(copies))


def _runs(length: int, positions: range, pad_mode: str) -> Iterator[Copy]:
    """Cut the positions of a padded axis wherever they stop following the axis, either way."""
    at = positions.start
    while at < positions.stop:
        left, done = positions.stop - at, at - positions.start
        if 0 <= at < length or (pad_mode == "circular" and length > 1):
            source = range(at % length, length)[:left]
            places = range(done, done + len(source))
        elif pad_mode == "replicate" or length == 1:
            source = range(1) if at < 0 else range(length - 1, length)
            places = range(done, done + (min(-at, left) if at < 0 else left))
        else:
            turns, offset = divmod(at, length - 1)
            source = range(offset, length - 1)[:left]
            places = range(done, done + len(source))
            if turns % 2:
                places, source = places[::-1], range(length - source.stop, length - offset)
        yield Copy(places, source)
        at += len(places)
