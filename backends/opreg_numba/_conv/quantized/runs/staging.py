"""Lays out the windows of a box of outputs as [run][row][channel], in small numbers."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from opreg_numba._conv.quantized.dynamic import Rounding
from opreg_numba._conv.quantized.runs.plan import RUN
from opreg_numba._jit import integers
from opreg_numba._jit.ir import (
    Flag,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    either,
    joined,
    loop,
    maximum,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Size, Source
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Header
from opreg_numba._runtime.launch import SCRATCH_HEADER_WORDS
from opreg_numba._target.dots import Dot
from opreg_numba._target.types import INT8, INT16, INT32, UINT8, Vectors

HIGH_BITS = 4
HIGH_WORDS = 4  # 64-bit ones for each high part: its first term, its row, and its bytes
# The last words of a thread's scratch header. The first is the staged box's number, plus 1.
STAGED_BOX, HIGH_COUNT, FORM = range(SCRATCH_HEADER_WORDS - 3, SCRATCH_HEADER_WORDS)
# The most that a byte holds, and that the other operand can multiply within an int16.
_LARGEST_SIGNED, _LARGEST_UNSIGNED = 127, 255
_MOST_SPLIT_PERCENT = 35  # of a box's runs; past that, products of 16 bits are quicker


class Form(IntEnum):
    """How a box's values lie. Wide ones are whole, in 16 bits, and in the order 0, 2, 1, 3."""

    SIGNED = 0
    UNSIGNED = 1
    WIDE = 2


class Axis(NamedTuple):
    inputs: Size
    outputs: Size
    taps: Size
    stride: Size
    dilate: Size
    pad: Size


class Box(NamedTuple):
    """The layer's z, y and x axes, and a box's place in scratch.

    Attributes:
        pitch: The rows that `lows` has room for in each run.
        lows, highs, totals: Where the runs lie, the list of high parts, and each row's total.
        wide: Where the runs lie in that form.
    """

    axes: list[Axis]
    channels: Size
    depth: Size
    pitch: Size
    lows: Size
    highs: Size
    totals: Size
    wide: Size


def _folded(values: Vector, lanes: int) -> Vector:
    """Add the halves of a vector to each other, until it has so many lanes."""
    while (half := values.lanes // 2) >= lanes:
        values = values.shuffled(range(half)) + values.shuffled(range(half, 2 * half))
    return values


def _is_too_large(dot: Dot, steps: Vector, largest: Vector) -> Flag:
    if not dot.widener:
        return (steps.intrinsic("smax", 0 - steps) > largest).any()
    # A sum of 16 bits has two neighbouring channels, and those 8 further on. Weights take it
    # furthest by meeting only its positive terms, or only its negative ones.
    positive = steps.intrinsic("smax", steps.like(0))
    both = joined([_folded(each, RUN // 2) for each in (positive, positive - steps)])
    both += both.shuffled([lane ^ 1 for lane in range(RUN)])
    return (both > largest).any()


def _each_pixel(box: Box, first: Int, stop: Int) -> Iterator[tuple[Int, Int, Int, Flag]]:
    """Yield each row of the box with each tap, the pixel that it reads, and whether that exists."""
    z, y, x = (box.axes[index] for index in range(3))
    for line in loop(first // x.outputs, (stop + x.outputs - 1) // x.outputs):
        start, sheet = line * x.outputs, line // y.outputs
        for above in loop(z.taps * y.taps):
            at_z = sheet % z.outputs * z.stride + above // y.taps * z.dilate - z.pad
            at_y = line % y.outputs * y.stride + above % y.taps * y.dilate - y.pad
            has_line = at_z.is_index_of(z.inputs) & at_y.is_index_of(y.inputs)
            pixels = ((sheet // z.outputs * z.inputs + at_z) * y.inputs + at_y) * x.inputs
            for tap in loop(x.taps):
                for row in loop(maximum(first, start), minimum(stop, start + x.outputs)):
                    at_x = (row - start) * x.stride + (tap * x.dilate - x.pad)
                    is_inside = has_line & at_x.is_index_of(x.inputs)
                    yield row - first, above * x.taps + tap, pixels + at_x, is_inside


def _split(steps: Vector, entry: Words, term: Int, row: Int) -> Vector:
    """List a run's high part, and return its low one."""
    entry[0], entry[1] = term, row
    # Shifted without its sign, it is wrong only in bits that the bytes leave out.
    Pointer.at((entry + 2).address, INT8).store((steps >> HIGH_BITS).converted(INT8))
    return steps & ((1 << HIGH_BITS) - 1)


def _widen(box: Box, rows: Int, count: Int, is_unsigned: Flag, memory: Int) -> None:
    """Put the low and the high parts together again."""
    lows, wide = Pointer.at(memory + box.lows, INT8), Pointer.at(memory + box.wide, INT16)
    order = [word + piece for word in range(0, RUN, 4) for piece in (0, 2, 1, 3)]

    def widened(run: Pointer) -> Vector:
        return integers.converted(run.load(RUN).shuffled(order), INT8, INT16)

    for start in loop(0, box.depth * box.pitch, RUN * box.pitch):
        for at in loop(start, start + rows * RUN, RUN):
            steps = widened(lows + at)
            (wide + at).store(steps & either(is_unsigned, steps.like(255), steps.like(-1)))
    for number in loop(count):
        entry = Words(memory + box.highs) + number * HIGH_WORDS
        place = wide + (entry[0] * box.pitch + entry[1] * RUN)
        place.store(place.load(RUN) + (widened(lows.like((entry + 2).address)) << HIGH_BITS))


@Routine.light
def stage(
    vectors: Vectors, box: Box, data: Source, table: Pointer, first: Int, stop: Int, memory: Int
) -> None:
    source, notes, count = vectors.types.source, Words(memory), Variable(Int.of(0))
    dot = vectors.types.dot
    assert dot is not None
    if source.is_float:
        rounding = Rounding(memory, RUN)
        zero = origin = rounding.whole(rounding.zero).converted(INT16)
    else:
        words = (table + word for word in (Header.PADDING, Header.ORIGIN))
        zero, origin = (word.broadcast(RUN).converted(INT16) for word in words)

    def steps_at(start: Pointer) -> Vector:
        if source.is_float:
            return rounding.steps(start.load(RUN)).converted(INT16)
        return integers.converted(start.load(RUN), source, INT16) - origin

    is_unsigned = origin.compare("==", -128 * (source == INT8)).any()
    is_unsigned &= Int.of(dot.source == UINT8) > 0
    notes[FORM] = select(is_unsigned, Form.UNSIGNED, Form.SIGNED)
    largest = either(is_unsigned, zero.like(_LARGEST_UNSIGNED), zero.like(_LARGEST_SIGNED))
    totals, padded = Pointer.at(memory + box.totals, INT32), (box.channels + RUN - 1) // RUN * RUN
    nothing = _folded(zero.like(0), RUN // 2).converted(INT32)
    for row in loop(0, stop - first, nothing.lanes):
        (totals + row).store(nothing)
    for row, tap, pixel, is_inside in _each_pixel(box, first, stop):
        total, start = Variable(nothing), data + pixel * box.channels
        for channel in loop(0, box.channels, RUN, may_be_empty=False):
            term, low = tap * padded + channel, Variable(zero - origin)
            with only_if(is_inside):
                low.value = steps_at(start + minimum(channel, box.channels - RUN))
            with only_if(channel + RUN > box.channels):
                repeated = Mask.first(padded - box.channels, RUN)
                low.value = either(repeated, zero.like(0), low.value)
            total.value += integers.converted(_folded(low.value, RUN // 2), INT16, INT32)
            with only_if(_is_too_large(dot, low.value, largest)):
                entry = Words(memory + box.highs) + count.value * HIGH_WORDS
                low.value = _split(low.value, entry, term, row)
                count.value += 1
            place = memory + box.lows + (term * box.pitch + row * RUN)
            Pointer.at(place, INT8).store(low.value.converted(INT8))
        (totals + row).store((totals + row).load(1) + _folded(total.value, 1))
    notes[HIGH_COUNT] = count.value
    if dot.widener:
        with only_if(count.value * (100 * RUN) > (stop - first) * box.depth * _MOST_SPLIT_PERCENT):
            _widen(box, stop - first, count.value, is_unsigned, memory)
            notes[FORM] = Form.WIDE
