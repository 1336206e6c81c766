"""Finds, on one axis, which elements of the image a chunk of the result reads, and the reverse.

A chunk's receptive field is its own elements and their halo: the neighbours that its windows
overlap. Any `pad_mode` but "zeros" becomes part of the selection: a circular pad of 1 selects the
last element and puts it before the first. So a chunk at one edge reads one element from the far
edge, and not the whole axis.
"""

from typing import NamedTuple

from opreg._operators.common.windows import dilated
from opreg._operators.convolution.geometry import Geometry, window_length
from opreg._operators.convolution.pad_modes import padded_runs
from opreg.chunking import Copy, Selection


class ReceptiveField(NamedTuple):
    """The elements `image`, padded with zeros by `pad`, give the range `result` of the result."""

    image: Selection
    result: range
    pad: tuple[int, int]


def field_of_result(g: Geometry, axis: int, chunk: range, pad_mode: str) -> ReceptiveField:
    """Return everything that a chunk of the result reads: its own elements and their halo."""
    first = chunk.start * g.stride[axis] - g.pad[axis][0]
    positions = range(first, first + window_length(g, axis, len(chunk)))
    if pad_mode != "zeros":
        return ReceptiveField(_select_padded(g, axis, positions, pad_mode), chunk, (0, 0))
    # A pad cannot stand for an empty image, so at least one element is taken if there is any.
    size, step = g.image[axis], g.data_dilate[axis]
    start = max(0, min(first // step, size - 1))
    stop = min(size, max(-(-positions[-1] // step), 0) + 1)
    before = start * step - first
    after = len(positions) - before - dilated(stop - start, step)
    return ReceptiveField(Selection.of(range(start, stop)), chunk, (before, after))


def fields_over_image(g: Geometry, axis: int, chunk: range, pad_mode: str) -> list[ReceptiveField]:
    """Return the ranges of the result that read a chunk of the image.

    There can be several, since a reflected or circular pad repeats the chunk's elements elsewhere.
    """
    step, before = g.data_dilate[axis], g.pad[axis][0]
    stride, span = g.stride[axis], g.span[axis]
    if pad_mode != "zeros":
        stretches = _appearances(g, axis, chunk, pad_mode)
    else:
        stretches = [range(chunk.start * step, dilated(chunk.stop, step))] if chunk else []
    fields = []
    for positions in stretches:
        first, last = positions[0] + before, positions[-1] + before
        start = max(0, -((span - 1 - first) // stride))
        result = range(start, min(g.result[axis], last // stride + 1))
        if result:
            if pad_mode == "zeros":
                image = Selection.of(chunk)
            else:
                image = _select_padded(g, axis, positions, pad_mode)
            pad = (first - start * stride, result[-1] * stride + span - 1 - last)
            fields.append(ReceptiveField(image, result, pad))
    return fields


def _appearances(g: Geometry, axis: int, chunk: range, pad_mode: str) -> list[range]:
    """Return the ranges of the dilated and padded image in which a chunk's elements appear."""
    first = -g.pad[axis][0]
    padded = range(first, first + window_length(g, axis, g.result[axis]))
    stretches: list[range] = []
    for places, _ in _select_padded(g, axis, padded, pad_mode).within(chunk).copies:
        start, last = sorted((padded[places[0]], padded[places[-1]]))
        if stretches and start - stretches[-1].stop < g.data_dilate[axis]:
            start = stretches.pop().start
        stretches.append(range(start, last + 1))
    return stretches


def _select_padded(g: Geometry, axis: int, positions: range, pad_mode: str) -> Selection:
    """Select `positions` of the dilated and padded image. The leading pad's are negative."""
    step = g.data_dilate[axis]
    copies = []
    for places, source in padded_runs(dilated(g.image[axis], step), positions, pad_mode):
        if step > 1:  # leave out the holes
            skipped = -source.start % step
            places = places[skipped::step] if len(source) > 1 else places
            source = range((source.start + skipped) // step, source[-1] // step + 1)
        if source:
            copies.append(Copy(places, source))
    return Selection(len(positions), tuple(copies))
