"""The job of a channels-last 8-bit depthwise layer, which reads the source in place.

As in the float strip tile, neighbouring outputs along x share their loads. Here each load is a word
for every channel, whose pieces come from a few rows of taps. So a 3x3 output takes one new word
and three dot instructions.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.common.correlation import Axis
from opreg_numba._conv.common.operands import Operands, job_of, position_read
from opreg_numba._conv.quantized.plan import WordStripPlan
from opreg_numba._conv.rows.plan import Strips
from opreg_numba._conv.strips.op import each_row
from opreg_numba._jit import integers
from opreg_numba._jit.ir import (
    Index,
    Int,
    Pointer,
    Stride,
    Variable,
    Vector,
    Words,
    either,
    loop,
    minimum,
    select,
)
from opreg_numba._jit.records import Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import epilogue
from opreg_numba._micro.copies import fill
from opreg_numba._micro.epilogue import FILTER_ROWS, HEADER_WORDS, Activation, Header
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.tables import steps
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import INT16, INT32, INT64, UINT8, Element, Vectors

_ROW_WORDS = 2  # where a row of taps reads, and -1 if that is data or 0 if it is padding


class _Variant(NamedTuple):
    """`word_rows` are the rows of taps in each word but those of the last rows, and in those."""

    vectors: Vectors
    data: Element
    tile: Strips
    word_rows: tuple[int, int]

    @property
    def slots(self) -> int:
        """The addresses that are listed for one row of a strip, in whole vectors."""
        return round_up(self.tile.loads, self.vectors.lanes // 2)


class _Job(NamedTuple):
    """What a task reads. Its operands' `bias` is the epilogue's table.

    Attributes:
        rows: The rows of taps.
        listed: Where in scratch they are listed for the output row at hand.
        pixels: Where the addresses of a tile's pixels lie, as [strip along x][row][load].
        blank: Where a pixel of padding lies.
        steps, shifts: How far each load of a strip is from its first, in pixels and in bytes.
    """

    digits: list[Digit]
    axes: list[Axis]
    channels: Size
    rows: Size
    listed: Size
    pixels: Size
    blank: Size
    steps: Table
    shifts: Table
    activation: Activation


@Routine
def _strip_task(variant: _Variant, job: _Job, arrays: Operands, memory: Int, task: Int) -> None:
    share, height = share_of(job.digits, task), variant.tile.height
    first, stop = share.box[3], share.box[3] + share.amounts[3]
    padding = Pointer.at(arrays.bias + Header.PADDING, UINT8).broadcast(variant.vectors.lanes)
    fill(Pointer.at(memory + job.blank, UINT8), job.channels, padding)
    for image, sheet, line, row in each_row(job.axes, share):
        source = Int.of(arrays.source) + image * job.axes[0].source_stride
        _list_rows(job, sheet, line, source, memory)
        for first_pixel in loop(first, stop, height):
            pixel = minimum(first_pixel, stop - height)
            _list_pixels(variant, job, pixel, memory)
            offset = row + pixel * job.axes[3].target_stride
            _sweep_channels(variant, job, arrays, Words(memory + job.pixels), offset)


def _list_rows(job: _Job, sheet: Int, line: Int, source: Int, memory: Int) -> None:
    z, y = job.axes[1], job.axes[2]
    for z_tap in loop(z.taps, may_be_empty=False):
        for y_tap in loop(y.taps, may_be_empty=False):
            at_z, at_y = position_read(z, sheet, z_tap), position_read(y, line, y_tap)
            listed = Words(memory + job.listed) + (z_tap * y.taps + y_tap) * _ROW_WORDS
            listed[0] = source + at_z * z.source_stride + at_y * y.source_stride
            listed[1] = select(at_z.is_index_of(z.source) & at_y.is_index_of(y.source), -1, 0)


def _list_pixels(variant: _Variant, job: _Job, pixel: Int, memory: Int) -> None:
    """List what a tile reads, once for all the channels. So the tile itself tests nothing."""
    x, lanes, blank = job.axes[3], variant.vectors.lanes // 2, memory + job.blank
    rows, slots = Pointer.at(memory + job.listed, INT64), Variable(memory + job.pixels)

    def in_lanes(value: Index) -> Vector:
        return rows.like(Words.on_stack([value]).address).broadcast(lanes)

    for tap in loop(0, x.taps, variant.tile.lengths[0], may_be_empty=False):
        start, parts = position_read(x, pixel, tap), []
        for at in range(0, variant.slots, lanes):
            places = rows.like((job.steps + at).address).load(lanes) + in_lanes(start)
            shifts = rows.like((job.shifts + at).address).load(lanes)
            is_inside = (places >= 0) & (places < in_lanes(x.source))
            inside = either(is_inside, places.like(-1), places.like(0))
            parts.append((shifts + in_lanes(start * x.source_stride - blank), inside))
        for row in loop(0, job.rows * _ROW_WORDS, _ROW_WORDS, may_be_empty=False):
            first, has_data = ((rows + (row + word)).broadcast(lanes) for word in range(_ROW_WORDS))
            for shift, inside in parts:
                rows.like(slots.value).store(
                    in_lanes(blank) + ((first + shift) & inside & has_data)
                )
                slots.value += 8 * lanes


def _each_group(variant: _Variant, job: _Job) -> Iterator[tuple[Int, int]]:
    """Yield the first row of taps of each group that shares words, and its number of rows."""
    most, last = variant.word_rows
    stop = job.rows - last * (last < most)
    for row in loop(0, stop, most, may_be_empty=False):
        yield row, most
    if last < most:
        yield stop, last


def _sweep_channels(
    variant: _Variant, job: _Job, arrays: Operands, pixels: Words, offset: Int
) -> None:
    vectors, x, weights = variant.vectors, job.axes[3], Variable(Int.of(arrays.weight))
    target_step = Stride(x.target_stride, vectors.types.output)
    for first_channel in loop(0, job.channels, vectors.lanes, may_be_empty=False):
        channel = minimum(first_channel, job.channels - vectors.lanes)
        table = arrays.bias + first_channel * (HEADER_WORDS // vectors.lanes + FILTER_ROWS)
        (bias,) = epilogue.first_sums(vectors, table, 1)
        sums = [Variable(bias) for _ in range(variant.tile.height)]
        for row, count in _each_group(variant, job):
            strip = Variable(row * variant.slots)
            for _ in loop(0, x.taps, variant.tile.lengths[0], may_be_empty=False):
                words = _words(variant, pixels + strip.value, count, channel)
                _add_strip(variant, words, weights, sums)
                strip.value += job.rows * variant.slots
        places = epilogue.walk_from(offset + channel, target_step)
        tile = [[total] for total in sums]
        epilogue.finish_integers(
            vectors, tile, arrays.target, places, job.activation, table, arrays.residual
        )


def _words(variant: _Variant, pixels: Words, rows: int, channel: Int) -> Iterator[Vector]:
    """Interleave a pixel from each of a few rows, in the type that the dot instruction takes."""
    dot, lanes = variant.vectors.types.dot, variant.vectors.lanes
    assert dot is not None
    for load in range(variant.tile.loads):
        starts = (pixels[row * variant.slots + load] + channel for row in range(rows))
        pieces = [Pointer.at(start, UINT8).load(lanes) for start in starts]
        if rows == 1 and dot.source == INT16:  # the upper half meets a weight of zero
            yield integers.converted(pieces[0], variant.data, INT32)
        else:
            word = integers.interleaved(pieces, dot.taps)
            yield integers.converted(word, variant.data, dot.source)


def _add_strip(
    variant: _Variant, words: Iterator[Vector], packed: Variable[Int], sums: list[Variable[Vector]]
) -> None:
    """Add one strip of taps to the sums, and move on to the next strip's weights."""
    vectors, length = variant.vectors, variant.tile.lengths[0]
    assert vectors.types.dot is not None
    start = Pointer.at(packed.value, vectors.element)
    weights = [(start + tap * vectors.lanes).load(vectors.lanes) for tap in range(length)]
    packed.value = Int.of(start + length * vectors.lanes)
    for users, word in zip(variant.tile.uses(length), words, strict=False):
        for output, tap in users:
            total = sums[output]
            total.value = integers.plus_dot(vectors.types.dot, total.value, word, weights[tap])


def job_for(problem: Problem, plan: WordStripPlan) -> Job:
    work, tile, layout = plan.work, plan.tile, ScratchLayout(1)
    x, most = work.axes[3], plan.rows_per_word
    rows, strips = work.taps // x.taps, ceil_div(x.taps, tile.lengths[0])
    variant = _Variant(work.vectors, plan.data, tile, (most, rows % most or most))
    record = _Job(
        digits=digits_of(plan.split, False, overlap=True),
        axes=list(work.axes),
        channels=work.groups,
        rows=rows,
        listed=layout.reserve(8 * _ROW_WORDS * rows),
        pixels=layout.reserve(8 * strips * rows * variant.slots),
        blank=layout.reserve(work.groups + work.vectors.lanes),
        steps=steps(variant.slots, x.step // tile.stride),
        shifts=steps(variant.slots, x.step // tile.stride * x.source_stride),
        activation=epilogue.formula_of(problem, work.vectors),
    )
    return job_of(_strip_task.compile(variant), record, plan, layout)
