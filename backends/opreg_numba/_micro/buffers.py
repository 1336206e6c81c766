"""The shapes of the per-thread buffers into which boxes of a tensor are staged."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opreg.sizes import exceeds, smallest
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import Element, Vectors


class Tensor(NamedTuple):
    """An array in memory: its batch, z, y and x axes, and its channels.

    Attributes:
        narrow: Its type, if that is a 16-bit float. Its buffers then hold float32.
    """

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    channels: int
    channel_stride: int
    narrow: Element | None = None


class Span(NamedTuple):
    """On one axis, a box that starts at q covers `length` elements from `q * scale + offset`."""

    scale: int
    offset: int
    length: int


class Buffer(NamedTuple):
    """Where one box's window of a tensor lies while it is worked on.

    Attributes:
        pitches: The buffer's strides along the batch, z, y and x.
        size: Its elements. Zero means that the tensor is used in place.
        phases: Above 1, each channel is so many planes, which take the pixels of a row in turn.
    """

    tensor: Tensor
    windows: tuple[Span, ...]
    channels: int
    pitches: tuple[int, ...]
    channel_pitch: int
    size: int
    phases: int = 1

    @property
    def pixels(self) -> int:
        return math.prod([window.length for window in self.windows])


def off_the_same_sets(elements: int, vectors: Vectors) -> int:
    """Round a pitch up to an odd number of cache lines, so that its multiples use every set."""
    return (ceil_div(elements, vectors.line) // 2 * 2 + 1) * vectors.line


def share_sets(pitch: int, vectors: Vectors) -> Any:
    """Return 1 if rows this far apart crowd into a few sets of the first cache, and else 0."""
    period, half = 16 * vectors.line, vectors.line // 2
    return exceeds(half, smallest(pitch % period, -pitch % period)) * exceeds(pitch, half)


def _pitches(windows: Sequence[Span], x_pitch: int, row_pitch: int) -> tuple[int, ...]:
    z, y = windows[1].length, windows[2].length
    return (z * y * row_pitch, y * row_pitch, row_pitch, x_pitch)


def interleaved(
    tensor: Tensor, windows: Sequence[Span], channels: int, vectors: Vectors, room: int = 0
) -> Buffer:
    """Lay out [batch][z][y][x][channel]. A pixel takes `room` channels, or else whole vectors."""
    pitch = room or round_up(channels, vectors.lanes)
    if pitch % (4 * vectors.line) == 0:
        pitch += vectors.line
    pitches = _pitches(windows, pitch, pitch * windows[3].length)
    size = pitches[0] * windows[0].length + vectors.lanes
    return Buffer(tensor, tuple(windows), channels, pitches, 1, size)


def planar(
    tensor: Tensor, windows: Sequence[Span], channels: int, vectors: Vectors, phases: int = 1
) -> Buffer:
    """Lay out [channel][phase][batch][z][y][x], each row starting on a vector."""
    row = round_up(ceil_div(windows[3].length, phases), vectors.lanes)
    pitches = _pitches(windows, 1, row + vectors.line * share_sets(row, vectors))
    pitch = off_the_same_sets(pitches[0] * windows[0].length, vectors) * phases
    size = pitch * channels + vectors.lanes
    return Buffer(tensor, tuple(windows), channels, pitches, pitch, size, phases)


def in_place(tensor: Tensor, windows: Sequence[Span], channels: int) -> Buffer:
    return Buffer(tensor, tuple(windows), channels, tensor.strides, tensor.channel_stride, 0)


def copy_mode(buffer: Buffer, repeat: int = 1) -> str:
    """Name the loop that moves data between a buffer and its tensor."""
    tensor = buffer.tensor
    if repeat > 1:
        return "elements"
    if buffer.phases > 1:
        return "phases" if tensor.strides[3] == 1 else "elements"
    if buffer.channel_pitch == 1:
        is_dense = tensor.strides[3] == buffer.pitches[3] == tensor.channels == buffer.channels
        if tensor.channel_stride == 1 and buffer.channels > 1:
            return "whole rows" if is_dense else "pixels"
        if tensor.strides[3] == 1 and buffer.pitches[3] == buffer.channels == tensor.channels == 3:
            return "colours"
        if tensor.strides[3] == 1:
            return "rows" if buffer.pitches[3] == 1 else "planar tensor"
    elif buffer.pitches[3] == 1 and tensor.strides[3] == 1:
        return "rows"
    elif buffer.pitches[3] == 1 and tensor.channel_stride == 1:
        return "planar buffer"
    return "elements"
