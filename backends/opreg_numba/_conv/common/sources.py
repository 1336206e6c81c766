"""Works out which part of the source a box of outputs reads, and how to lay it out in scratch.

`fields` is each axis's `receptive_field()`. With 3 taps and a pad of 1 it is (-1, 3), so a box of
8 outputs reads 10 elements, starting one before its own start.
"""

from opreg_numba._conv.common.correlation import Correlation, source_of
from opreg_numba._conv.common.panels import Panels
from opreg_numba._micro.buffers import Buffer, Span, in_place, interleaved, planar


def source_windows(
    work: Correlation, fields: list[tuple[int, int]], box: tuple[int, ...]
) -> list[Span]:
    return [
        Span(axis.step, low, (size - 1) * axis.step + length)
        for axis, (low, length), size in zip(work.axes, fields, box, strict=True)
    ]


def is_unpadded(work: Correlation, fields: list[tuple[int, int]]) -> bool:
    """Say whether every tap of every output falls inside the source."""
    return all(
        low >= 0 and (axis.positions - 1) * axis.step + low + length <= axis.source
        for axis, (low, length) in zip(work.axes, fields, strict=True)
    )


def source_buffer(
    work: Correlation,
    panels: Panels,
    fields: list[tuple[int, int]],
    box: tuple[int, ...],
    groups: int,
) -> Buffer:
    """Choose how the gather tile reads a box: in place if it can, and otherwise from a copy."""
    tensor, vectors = source_of(work), work.vectors
    windows, channels = source_windows(work, fields, box), groups * panels.channels
    is_inside = is_unpadded(work, fields)
    has_whole_vectors = panels.repeat == 1 and tensor.channels % panels.width == 0
    if tensor.channel_stride == 1 and is_inside and (has_whole_vectors or not panels.is_depthwise):
        return in_place(tensor, windows, channels)
    if panels.is_depthwise:
        return interleaved(
            tensor, windows, groups * panels.per_group * panels.width, vectors
        )._replace(channels=channels)
    if tensor.channel_stride != 1 and channels < 2 * vectors.lanes:
        return planar(tensor, windows, channels, vectors)
    return interleaved(tensor, windows, channels, vectors, align=False)
