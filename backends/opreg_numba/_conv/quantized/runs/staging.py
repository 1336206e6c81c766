"""Lays out the windows of a box of outputs as [run][row][channel], in small numbers."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from opreg_numba._conv.quantized.dynamic import Rounding
from opreg_numba._conv.quantized.runs.plan import RUN, WORDS
from opreg_numba._jit import integers
from opreg_numba._jit.ir import (
    Flag,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    either,
    joined,
    loop,
    maximum,
    minimum,
    only_if,
    select,
    set_bits,
)
from opreg_numba._jit.records import Size, Source
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Header
from opreg_numba._runtime.launch import SCRATCH_HEADER_WORDS
from opreg_numba._target.dots import PLAIN_PAIRS, Dot
from opreg_numba._target.types import INT16, INT32, UINT8, Vectors

HIGH_BITS = 4
HIGH_BYTES = 8  # for each high part: its word and its row as int16s, and then its four values
MARKED_ROWS = 64 // WORDS  # in 64 bits of marks
# The last words of a thread's scratch header. The first is the staged box's number, plus 1.
STAGED_BOX, HIGH_COUNT, FORM = range(SCRATCH_HEADER_WORDS - 3, SCRATCH_HEADER_WORDS)
# The most that a byte holds, and that the other operand can multiply within an int16.
_LARGEST_SIGNED, _LARGEST_UNSIGNED = 127, 255
_MOST_SPLIT_PERCENT = 27  # of a box's words; past that, products of 16 bits are quicker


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
        pitch: The rows that `lows` has room for in each run. It is even.
        pixels: Where the address is listed that each tap reads for each row.
        blank: Where a pixel of padding lies.
        lows, highs, totals: Where the runs lie, the list of high parts, and each row's total.
        marks, mark_words: Where a bit says of each word that it must be split, and the 64-bit words
            of those for each run.
        wide: Where the runs lie in that form.
    """

    axes: list[Axis]
    channels: Size
    depth: Size
    pitch: Size
    pixels: Size
    blank: Size
    lows: Size
    highs: Size
    totals: Size
    marks: Size
    mark_words: Size
    wide: Size


class _Bytes:
    """Reads the data as uint8s. Its values are staged less the `origin`, which is one of those."""

    def __init__(self, vectors: Vectors, table: Pointer, memory: Int) -> None:
        self._source = vectors.types.source
        if self._source.is_float:
            self._rounding = Rounding(memory, RUN)
            self._zero = self._rounding.whole(self._rounding.zero)
            self.padding, self._origin = self._rounding.zero.like(0), self._zero.converted(UINT8)
        else:
            words = (table + word for word in (Header.PADDING, Header.ORIGIN))
            self.padding, origin = (word.broadcast(RUN).converted(UINT8) for word in words)
            self._origin = integers.converted(origin, self._source, UINT8)

    def origin(self, lanes: int) -> Vector:
        return self._origin.shuffled([0] * lanes)

    def run_at(self, start: Pointer) -> Vector:
        if self._source.is_float:
            return (self._rounding.steps(start.load(RUN)) + self._zero).converted(UINT8)
        return integers.converted(start.load(RUN), self._source, UINT8)

    def sides(self, values: Vector) -> list[Vector]:
        """Return how far each value lies above the origin, and how far below."""
        origin = self.origin(values.lanes)
        return [values.intrinsic("usub.sat", origin), origin.intrinsic("usub.sat", values)]


def _pair_sums(values: Vector) -> Vector:
    return (values.viewed(INT16) & 255) + (values.viewed(INT16) >> 8)


def _too_large(dot: Dot, sides: list[Vector], largest: Vector) -> Mask:
    """Find the words to split."""
    if not dot.widener:
        excess = (sides[0] | sides[1]).intrinsic("usub.sat", largest.converted(UINT8))
        return excess.viewed(INT32).compare("!=", 0)
    # A sum of 16 bits has two neighbouring channels, and those 8 further on. Weights take it
    # furthest by meeting only its positive terms, or only its negative ones. Of a sum that is too
    # large, it is enough to split the pairs that are above half the limit.
    largest, loads = largest.shuffled(range(RUN)), []
    for pairs in map(_pair_sums, sides):
        others = pairs.shuffled([lane ^ RUN // 4 for lane in range(pairs.lanes)])
        loads.append(pairs + others.intrinsic("smin", (largest + 1) >> 1))
    excess = loads[0].intrinsic("smax", loads[1]).intrinsic("usub.sat", largest)
    return excess.viewed(INT32).compare("!=", 0)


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


def _list_pixels(box: Box, data: Pointer, first: Int, stop: Int, memory: Int) -> None:
    """One more row, of padding, makes up an odd number."""
    pixels, blank = Words(memory + box.pixels), memory + box.blank
    for tap in loop(box.axes[0].taps * box.axes[1].taps * box.axes[2].taps):
        pixels[tap * box.pitch + minimum(stop - first, box.pitch - 1)] = blank
    for row, tap, pixel, is_inside in _each_pixel(box, first, stop):
        pixels[tap * box.pitch + row] = select(
            is_inside, Int.of(data + pixel * box.channels), blank
        )


def _copy(
    dot: Dot, box: Box, data: Pointer, read: _Bytes, rows: Int, largest: Vector, memory: Int
) -> None:
    """Stage two rows at a time, with their totals and marks. A value may wrap around."""
    pixels, origin = Words(memory + box.pixels), read.origin(2 * RUN)
    repeated = Mask.first((0 - box.channels) % RUN, RUN)
    kept = either(repeated, read.origin(RUN).like(0), read.origin(RUN).like(-1))
    for row in loop(0, rows, 2):
        total = Variable(origin.viewed(INT32).like(0))
        place, mark = (
            Variable(memory + box.lows + row * RUN),
            Variable(memory + box.marks + row // 2),
        )
        for tap in loop(box.axes[0].taps * box.axes[1].taps * box.axes[2].taps, may_be_empty=False):
            starts = [data.like(pixels[tap * box.pitch + row + side]) for side in range(2)]
            for channel in loop(0, box.channels, RUN, may_be_empty=False):
                at = minimum(channel, box.channels - RUN)
                values = Variable(joined([read.run_at(start + at) for start in starts]))
                with only_if(at < channel):
                    values.value = ((values.value - origin) & joined([kept, kept])) + origin
                sides = read.sides(values.value)
                pairs = _pair_sums(sides[0]) - _pair_sums(sides[1])
                total.value = integers.plus_dot(
                    dot.widener or PLAIN_PAIRS, total.value, pairs, pairs.like(1)
                )
                Pointer.at(place.value, UINT8).store(values.value - origin)
                Pointer.at(mark.value, UINT8).store(_too_large(dot, sides, largest).packed())
                place.value += box.pitch * RUN
                mark.value += box.mark_words * 8
        for apart in (1, 2):
            total.value += total.value.shuffled([lane ^ apart for lane in range(2 * WORDS)])
        (Pointer.at(memory + box.totals, INT32) + row).store(total.value.shuffled([0, WORDS]))


def _split(box: Box, read: _Bytes, memory: Int) -> None:
    """List the high part of each marked word, and leave its low one. Both keep the value's sign."""
    entry, marks = Variable(memory + box.highs), Words(memory + box.marks)
    for run in loop(box.depth // RUN):
        for chunk in loop(box.mark_words):
            for bit in set_bits(marks[run * box.mark_words + chunk]):
                word = chunk * 64 + bit
                low = Pointer.at(memory + box.lows + (run * box.pitch * RUN + word * 4), UINT8)
                above, below = read.sides(low.load(4) + read.origin(4))
                low.store((above & 2**HIGH_BITS - 1) - (below & 2**HIGH_BITS - 1))
                Words(entry.value)[0] = run * WORDS + word % WORDS + word // WORDS * 2**16
                low.like(entry.value + 4).store((above >> HIGH_BITS) - (below >> HIGH_BITS))
                entry.value += HIGH_BYTES


def _widen(box: Box, read: _Bytes, rows: Int, memory: Int) -> None:
    lows, wide = Pointer.at(memory + box.lows, UINT8), Pointer.at(memory + box.wide, INT16)
    order = [word + piece for word in range(0, RUN, 4) for piece in (0, 2, 1, 3)]
    origin = read.origin(RUN)
    for start in loop(0, box.depth * box.pitch, RUN * box.pitch):
        for at in loop(start, start + rows * RUN, RUN):
            values = (lows + at).load(RUN).shuffled(order) + origin
            (wide + at).store(values.converted(INT16) - origin.converted(INT16))


@Routine.light
def stage(
    vectors: Vectors, box: Box, data: Source, table: Pointer, first: Int, stop: Int, memory: Int
) -> None:
    notes, marks, dot = Words(memory), Words(memory + box.marks), vectors.types.dot
    assert dot is not None
    read, rows = _Bytes(vectors, table, memory), stop - first
    is_unsigned = read.origin(1).compare("==", 0).any() & (Int.of(dot.source == UINT8) > 0)
    notes[FORM] = select(is_unsigned, Form.UNSIGNED, Form.SIGNED)
    limits = map(read.origin(2 * RUN).converted(INT16).like, (_LARGEST_UNSIGNED, _LARGEST_SIGNED))
    for channel in loop(0, box.channels, RUN):
        (data.like(memory + box.blank) + channel).store(read.padding)
    for at in loop(box.depth // RUN * box.mark_words):
        marks[at] = 0
    _list_pixels(box, data, first, stop, memory)
    _copy(dot, box, data, read, rows, either(is_unsigned, *limits), memory)
    count = Variable(Int.of(0))
    for at in loop(box.depth // RUN * box.mark_words):
        count.value += marks[at].bit_count()
    notes[HIGH_COUNT] = count.value
    are_many = count.value * (100 * 4) > rows * box.depth * _MOST_SPLIT_PERCENT
    for is_wide in branches(are_many) if dot.widener else [False]:
        if is_wide:
            _widen(box, read, rows, memory)
            notes[FORM] = Form.WIDE
        else:
            _split(box, read, memory)
