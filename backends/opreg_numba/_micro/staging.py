"""Moves the window of one box between a tensor and a buffer. Outside the tensor lies padding."""

from typing import NamedTuple

from opreg_numba._jit.ir import (
    Flag,
    Index,
    Int,
    Pointer,
    Variable,
    Vector,
    Word,
    Words,
    call,
    either,
    loop,
    maximum,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Code, Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import copies
from opreg_numba._micro.buffers import Buffer, copy_mode
from opreg_numba._micro.copies import CHANNEL, Side, X
from opreg_numba._target.types import Element, Vectors

MEMO_WORDS = 6


class Extent(NamedTuple):
    """One axis of a tensor, of its window and of the buffer."""

    size: Size
    stride: Size
    scale: Size
    offset: Size
    length: Size
    pitch: Size


class Region(NamedTuple):
    """A `Buffer` as compiled code reads it.

    Attributes:
        move: Null if the tensor is used in place.
        most_channels: 1 where a row's pixels and channels are copied as one run.
        repeat: The copies of each channel that lie side by side in the buffer.
        planes: How many times the rows occur in the buffer, `channel_pitch` apart.
        phases: As in `Buffer`. Such a region is inward, and its windows start on the first phase.
    """

    move: Code
    clear: Code
    axes: list[Extent]
    channel_stride: Size
    channel_pitch: Size
    most_channels: Size
    repeat: Size
    planes: Size
    phases: Size
    is_inward: Size


class _MoveVariant(NamedTuple):
    """`is_inward` is None where one routine serves both directions."""

    vectors: Vectors
    mode: str
    is_inward: bool | None
    narrow: Element | None
    phases: int


def extents_of(buffer: Buffer) -> list[Extent]:
    """Describe a buffer's axes in pixels. A `Region` may count its last in elements instead."""
    axes = zip(
        buffer.tensor.sizes, buffer.tensor.strides, buffer.windows, buffer.pitches, strict=True
    )
    return [Extent(size, stride, *window, pitch) for size, stride, window, pitch in axes]


def region_of(
    buffer: Buffer,
    vectors: Vectors,
    is_inward: bool,
    repeat: int = 1,
    is_padded: bool = True,
    mode: str | None = None,
) -> Region:
    tensor = buffer.tensor
    axes = extents_of(buffer)
    mode, most_channels = mode or copy_mode(buffer, repeat), buffer.channels
    if mode == "whole rows" and buffer.size:
        size, _, scale, offset, length, _ = (value * tensor.channels for value in axes[X])
        axes[X], mode, most_channels = Extent(size, 1, scale, offset, length, 1), "rows", 1
    is_symmetric = mode in ("rows", "pixels") and not tensor.narrow
    direction = None if is_symmetric else is_inward
    variant = _MoveVariant(vectors, mode, direction, tensor.narrow, buffer.phases)
    return Region(
        move=_move.compile(variant) if buffer.size else 0,
        clear=_clear.compile(vectors) if buffer.size and is_inward and is_padded else 0,
        axes=axes,
        channel_stride=tensor.channel_stride,
        channel_pitch=buffer.channel_pitch * repeat,
        most_channels=most_channels,
        repeat=repeat,
        planes=1 if buffer.channel_pitch == 1 else buffer.channels,
        phases=buffer.phases,
        is_inward=int(is_inward),
    )


class _Clip(NamedTuple):
    """The part of a window that lies inside the tensor."""

    in_tensor: Int
    in_buffer: Int
    amount: Int

    def covers(self, index: Int) -> Flag:
        return (index >= self.in_buffer) & (index < self.in_buffer + self.amount)


def _clips(region: Region, box: Words) -> list[_Clip]:
    clips = []
    for index in range(4):
        axis = region.axes[index]
        start = box[index] * axis.scale + axis.offset
        skipped = minimum(maximum(0 - start, 0), axis.length)
        amount = maximum(minimum(axis.length, axis.size - start) - skipped, 0)
        clips.append(_Clip(start + skipped, skipped, amount))
    return clips


def _in_tensor(region: Region, clips: list[_Clip], tensor: Pointer) -> Pointer:
    offset: Index = sum(clip.in_tensor * region.axes[i].stride for i, clip in enumerate(clips))
    return tensor + offset


def part_inside(region: Region, box: Words, tensor: Pointer) -> tuple[Pointer, list[Int]]:
    """Return where the part of a window that is inside the tensor starts, and its sizes."""
    clips = _clips(region, box)
    return _in_tensor(region, clips, tensor), [clip.amount for clip in clips]


def _chosen(flag: Flag, yes: Side, no: Side) -> Side:
    strides = [select(flag, *both).pinned() for both in zip(yes.strides, no.strides, strict=True)]
    return Side(either(flag, yes.start, no.start).pinned(), strides)


@Routine.light
def _move(
    variant: _MoveVariant,
    region: Region,
    box: Words,
    tensor: Pointer,
    buffer: Pointer,
    channels: Int,
) -> None:
    clips, axes = _clips(region, box), [region.axes[index] for index in range(4)]
    tensor = Pointer.at(tensor, variant.narrow) if variant.narrow else tensor
    strides = [*(axis.stride for axis in axes), region.channel_stride]
    outside = Side(_in_tensor(region, clips, tensor), strides)
    inside = Side(buffer, [*(axis.pitch for axis in axes), region.channel_pitch])
    skipped = {index: clip.in_buffer for index, clip in enumerate(clips)}
    inside = inside._replace(start=inside.at({**skipped, X: skipped[X] // variant.phases}))
    counts = [*(clip.amount for clip in clips), minimum(channels, region.most_channels)]
    if variant.phases == 1:
        counts = copies.with_rows_joined(counts, outside, inside)
    # LLVM would take the clipping apart again for each loop.
    counts = [count.pinned() for count in counts]
    outside, inside = (side._replace(start=side.start.pinned()) for side in (outside, inside))
    source, target = (outside, inside) if variant.is_inward else (inside, outside)
    if variant.is_inward is None:
        source, target = (
            _chosen(region.is_inward > 0, *sides)
            for sides in ((outside, inside), (inside, outside))
        )
    if variant.phases > 1:
        phases = copies.Phases(variant.phases, region.channel_pitch // variant.phases)
        if variant.mode == "phases":
            copies.copy_phases(variant.vectors, source, target, counts, phases)
        else:
            copies.deal_elements(source, target, counts, phases)
    elif variant.mode == "elements":
        for copy in loop(region.repeat):
            copies.copy_elements(source, target._replace(start=target.start + copy), counts)
    elif variant.mode == "colours" and variant.is_inward:
        copies.copy_colours(variant.vectors, source, target, counts)
    elif variant.mode == "vectors":
        copies.copy_vectors(variant.vectors, source, target, counts)
    elif variant.mode in ("rows", "pixels"):
        along = X if variant.mode == "rows" else CHANNEL
        copies.copy_runs(variant.vectors, source, target, counts, along)
    else:
        is_source_planar = (variant.mode != "planar buffer") == variant.is_inward
        along = X if is_source_planar else CHANNEL
        copies.copy_transposed(variant.vectors, source, target, counts, along)


def fill_zeros(vectors: Vectors, start: Pointer, count: Index) -> None:
    copies.fill(start, count, Vector.full(0, vectors))


@Routine.plain
def _clear(
    vectors: Vectors, region: Region, box: Words, buffer: Pointer, memo: Words, zero_point: Pointer
) -> None:
    """Fill the padding, unless the last box had the same. A move must follow."""
    is_byte = vectors.itemsize == 1
    zero = zero_point.broadcast(vectors.lanes) if is_byte else Vector.full(0, vectors)
    _, *clips = _clips(region, box)
    batch, z, y, x = (region.axes[index] for index in range(4))
    shape = [value + 1 for clip in clips for value in (clip.in_buffer, clip.amount)]
    is_known = Int.of(0).equals(0)
    for index, value in enumerate(shape):
        is_known &= memo[index].equals(value)
        memo[index] = value

    with only_if(~is_known):
        for phase in loop(region.phases):
            ends = clips[2].in_buffer, clips[2].in_buffer + clips[2].amount, x.length
            left, right, end = (
                (at + (region.phases - 1 - phase)) // region.phases * x.pitch for at in ends
            )
            first = buffer + phase * (region.channel_pitch // region.phases)
            for at in copies.nest([region.planes, batch.length, z.length], range(3)):
                start = first + (at[0] * region.channel_pitch + at[1] * batch.pitch)
                for line in loop(y.length):
                    row = start + (at[2] * z.pitch + line * y.pitch)
                    has_data = clips[0].covers(at[2]) & clips[1].covers(line)
                    after = select(has_data, right, 0)
                    copies.fill(row, select(has_data, left, 0), zero)
                    copies.fill(row + after, end - after, zero)


def locate(region: Region, box: Words, tensor: Pointer, buffer: Pointer) -> Pointer:
    """Return where a box's window lies: in the buffer, or in a tensor that is used in place."""
    return either(region.move > 0, buffer, buffer.like(corner(region, box, tensor)))


def corner(region: Region, box: Words, tensor: Pointer) -> Pointer:
    """Return where a box's window starts in the tensor, which may be outside it."""
    axes = [region.axes[index] for index in range(4)]
    offset: Index = sum(
        (box[i] * axis.scale + axis.offset) * axis.stride for i, axis in enumerate(axes)
    )
    return tensor + offset


def move(region: Region, box: Words, tensor: Pointer, buffer: Pointer, channels: Index) -> None:
    """Copy a box's window, in the region's direction. `tensor` points at the first channel."""
    with only_if(region.move > 0):
        call(region.move, region, box, tensor, buffer, channels)


def stage(
    region: Region,
    box: Words,
    tensor: Pointer,
    buffer: Pointer,
    channels: Index,
    memo: Words,
    zero_point: Word = 0,
) -> Pointer:
    """Make a box's window readable, padding and all, and return it.

    Floats are padded with zeros, and bytes with the one at `zero_point`.
    """
    with only_if(region.clear > 0):
        call(region.clear, region, box, buffer, memo, zero_point)
    move(region, box, tensor, buffer, channels)
    return locate(region, box, tensor, buffer)


def fetch(region: Region, box: Words, tensor: Pointer, buffer: Pointer, channels: Index) -> Pointer:
    """Make the box of a tensor that may be null readable, and return it, or else null."""
    found = Variable(Int.of(0))
    with only_if(tensor.is_present()):
        move(region, box, tensor, buffer, channels)
        found.value = Int.of(locate(region, box, tensor, buffer))
    return buffer.like(found.value)
