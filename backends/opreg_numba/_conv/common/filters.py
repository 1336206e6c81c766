"""Finds a panel's filters, channels, bias and weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import Panels, tap_block
from opreg_numba._jit.ir import Index, Int, Pointer, Words, either, loop, maximum, minimum, only_if
from opreg_numba._jit.records import Size
from opreg_numba._micro.buffers import Buffer, Span, Tensor
from opreg_numba._micro.staging import Region, fill_zeros, move, region_of
from opreg_numba._runtime.tasks import Share
from opreg_numba._target.types import Vectors


class Bank(NamedTuple):
    """`Panels` as compiled code reads them.

    Attributes:
        staged_group, staged_panel: How far the staged source moves from one to the next.
        weight_group, weight_filter: The weight's strides.
    """

    width: Size
    panels: Size
    channels: Size
    filters: Size
    all_channels: Size
    all_filters: Size
    staged_group: Size
    staged_panel: Size
    weight_group: Size
    weight_filter: Size


def lane_stride(work: Correlation, panels: Panels) -> int:
    """Return the weight's stride from one filter of a panel to the next."""
    group, filter_, _ = work.weight_strides
    return group // work.filters if panels.is_depthwise else filter_


def bank_of(work: Correlation, panels: Panels, channel_pitch: int) -> Bank:
    return Bank(
        width=panels.width,
        panels=panels.per_group,
        channels=panels.channels,
        filters=panels.filters,
        all_channels=work.groups * work.channels,
        all_filters=work.groups * work.filters,
        staged_group=panels.channels * panels.repeat * channel_pitch,
        staged_panel=panels.width if panels.is_depthwise else 0,
        weight_group=work.weight_strides[0] * (panels.channels if panels.is_depthwise else 1),
        weight_filter=lane_stride(work, panels),
    )


def channels_of(
    bank: Bank, groups: tuple[Int, Int], source: Pointer, region: Region
) -> tuple[Pointer, Int]:
    """Return where the source channels of some groups start, and how many they are."""
    first = groups[0] * bank.channels
    count = minimum(groups[1] * bank.channels, bank.all_channels) - first
    return source + first * region.channel_stride, count


class Panel(NamedTuple):
    """One panel: its number among all, its first filter, how many it has, and their weights."""

    number: Int
    first_filter: Int
    filters: Int
    weight_offset: Int


def panel_at(bank: Bank, group: Int, index: Int) -> Panel:
    in_group = index * bank.width
    first = group * bank.filters + in_group
    filters = minimum(bank.width, minimum(bank.filters - in_group, bank.all_filters - first))
    weight_offset = group * bank.weight_group + in_group * bank.weight_filter
    return Panel(group * bank.panels + index, first, maximum(filters, 0), weight_offset)


def each_panel(bank: Bank, share: Share) -> Iterator[tuple[Int, Panel, Int]]:
    """Emit a loop over a task's panels. Yield the group, the panel, and its index in the group."""
    for group in loop(*share.groups):
        for index in loop(*share.panels):
            panel = panel_at(bank, group, index)
            with only_if(panel.filters > 0):
                yield group, panel, index


def panel_bias(
    vectors: Vectors, bank: Bank, panel: Panel, bias: Pointer, spare: Pointer
) -> Pointer:
    """Return a whole panel of bias values, or null if there is no bias.

    A panel that is short of filters is copied to `spare`, with zeros after it.
    """
    is_short = bias.is_present() & (panel.filters < bank.width)
    with only_if(is_short):
        fill_zeros(vectors, spare, bank.width)
        for lane in loop(panel.filters):
            (spare + lane).store((bias + (panel.first_filter + lane)).load(1))
    return either(is_short, spare, bias.skip(panel.first_filter))


def weight_region(
    work: Correlation, panels: Panels, dimensions: Sequence[tuple[int, int]], is_inward: bool
) -> Region:
    """Describe moving weights to or from [k][filter], where k counts through (size, stride)s."""
    merged: list[tuple[int, int]] = []
    for size, stride in dimensions:
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size != 1:
            merged.append((size, stride))
    sizes, strides = zip(*[(1, 0)] * (4 - len(merged)), *merged, strict=True)
    pitches = [panels.width]
    for size in sizes[:0:-1]:
        pitches.insert(0, pitches[0] * size)
    tensor = Tensor(sizes, strides, 0, lane_stride(work, panels))
    windows = tuple(Span(0, 0, size) for size in sizes)
    buffer = Buffer(tensor, windows, panels.width, tuple(pitches), 1, pitches[0] * sizes[0])
    return region_of(buffer, work.vectors, is_inward, is_padded=False)


def move_weights(
    region: Region, weight: Pointer, packed: Pointer, filters: Int, first_channel: Index = 0
) -> None:
    """Emit the move that a `weight_region` or a `tap_region` describes."""
    move(region, Words.on_stack([first_channel] * 4), weight, packed, filters)


class TapBlock(NamedTuple):
    """Moves all the taps of a block of channels, in the order of the weight's memory."""

    channels: int
    region: Region
    channel_pitch: int
    tap_pitches: list[int]


def tap_region(work: Correlation, panels: Panels, is_inward: bool) -> TapBlock:
    width, taps, channel_stride = panels.width, work.taps, work.weight_strides[2]
    block = tap_block(work, panels)
    tap_stride = min(axis.weight_stride for axis in work.axes if axis.taps > 1)
    # Each is (size, stride, scale, length): whichever is contiguous in the weight comes last.
    across, along = (work.channels, channel_stride, 1, block), (taps, tap_stride, 0, taps)
    if channel_stride == taps * tap_stride:
        dimensions = [(1, 0, 0, 1), (work.channels * taps, tap_stride, taps, block * taps)]
    else:
        dimensions = [across, along] if channel_stride > tap_stride else [along, across]
    channel_pitch, tap_pitch = (taps, 1) if channel_stride >= tap_stride else (1, block)
    sizes, strides, scales, lengths = zip(*[(1, 0, 0, 1)] * 2, *dimensions, strict=True)
    tensor = Tensor(sizes, strides, 0, lane_stride(work, panels))
    windows = tuple(map(Span, scales, (0,) * 4, lengths))
    pitches = 0, 0, lengths[3] * width, width
    buffer = Buffer(tensor, windows, width, pitches, channel_pitch=1, size=block * taps * width)
    region = region_of(buffer, work.vectors, is_inward, is_padded=False)
    tap_pitches = [axis.weight_stride // tap_stride * tap_pitch * width for axis in work.axes]
    return TapBlock(block, region, channel_pitch * width, tap_pitches)
