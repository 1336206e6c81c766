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
    Int,
    Pointer,
    Stride,
    Variable,
    Vector,
    Words,
    branches,
    loop,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import epilogue
from opreg_numba._micro.epilogue import FILTER_ROWS, HEADER_WORDS, Activation, Header
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
from opreg_numba._target.sizes import round_up
from opreg_numba._target.types import UINT8, Element, Vectors

_ROW_WORDS = 2  # where a row of taps reads, and 1 if that is data or 0 if it is the padding


class _Variant(NamedTuple):
    vectors: Vectors
    data: Element
    tile: Strips
    rows_per_word: int


class _Job(NamedTuple):
    """What a task reads. Its operands' `bias` is the epilogue's table.

    Attributes:
        rows: The rows of taps. Like the taps of x, they are rounded up, with weights of zero.
        listed: Where in scratch those rows are listed for the output row at hand.
        load_step: The pixels from one load of a strip to the next.
        receptive_field: The pixels from a tile's first load to its last.
    """

    digits: list[Digit]
    axes: list[Axis]
    channels: Size
    rows: Size
    listed: Size
    load_step: Size
    receptive_field: Size
    activation: Activation


class _Line(NamedTuple):
    """One row of the output: its listed rows of taps, its offset, and a word of padding."""

    rows: Words
    offset: Int
    padding: Vector


@Routine
def _strip_task(variant: _Variant, job: _Job, arrays: Operands, memory: Int, task: Int) -> None:
    share, lanes = share_of(job.digits, task), variant.vectors.lanes
    rows, columns = Words(memory + job.listed), (share.box[3], share.box[3] + share.amounts[3])
    pad_pixel = Pointer.on_stack(lanes, UINT8)
    zero_points = Pointer.at(arrays.bias + Header.PADDING, UINT8).broadcast(lanes)
    pad_pixel.store(zero_points)
    padding = _word(variant, [zero_points])
    for image, sheet, line, row in each_row(job.axes, share):
        source = Int.of(arrays.source) + image * job.axes[0].source_stride
        _list_rows(job, sheet, line, source, pad_pixel, rows)
        _sweep_line(variant, job, arrays, _Line(rows, row, padding), *columns)


def _list_rows(job: _Job, sheet: Int, line: Int, source: Int, pad: Pointer, rows: Words) -> None:
    z, y = job.axes[1], job.axes[2]
    for row in loop(job.rows):
        at_z, at_y = position_read(z, sheet, row // y.taps), position_read(y, line, row % y.taps)
        has_data = at_z.is_index_of(z.source) & at_y.is_index_of(y.source)
        start = source + at_z * z.source_stride + at_y * y.source_stride
        rows[row * _ROW_WORDS] = select(has_data, start, Int.of(pad))
        rows[row * _ROW_WORDS + 1] = select(has_data, 1, 0)


def _sweep_line(
    variant: _Variant, job: _Job, arrays: Operands, line: _Line, first: Int, stop: Int
) -> None:
    vectors, height, x = variant.vectors, variant.tile.height, job.axes[3]
    target_step = Stride(x.target_stride, vectors.types.output)
    for first_pixel in loop(first, stop, height):
        pixel = minimum(first_pixel, stop - height)
        start = pixel * x.stride - x.pad
        is_inside = (start >= 0) & (start + job.receptive_field < x.source)
        weights = Variable(Int.of(arrays.weight))
        for first_channel in loop(0, job.channels, vectors.lanes):
            channel = minimum(first_channel, job.channels - vectors.lanes)
            table = arrays.bias + first_channel * (HEADER_WORDS // vectors.lanes + FILTER_ROWS)
            (bias,) = epilogue.first_sums(vectors, table, 1)
            sums = [Variable(bias) for _ in range(height)]
            for skips_tests in branches(is_inside):
                for row in loop(0, job.rows, variant.rows_per_word):
                    for tap in loop(0, x.taps, variant.tile.lengths[0]):
                        at = start + tap * x.dilate
                        words = _words(variant, job, line, row, at, channel, skips_tests)
                        _add_strip(variant, words, weights, sums)
            offset = line.offset + pixel * x.target_stride + channel
            places = epilogue.walk_from(offset, target_step)
            rows = [[total] for total in sums]
            epilogue.finish_integers(
                vectors, rows, arrays.target, places, job.activation, table, arrays.residual
            )


def _word(variant: _Variant, pieces: list[Vector]) -> Vector:
    """Interleave a pixel from each of a few rows, in the type that the dot instruction takes."""
    dot = variant.vectors.types.dot
    assert dot is not None
    return integers.converted(integers.interleaved(pieces, dot.taps), variant.data, dot.source)


def _words(
    variant: _Variant, job: _Job, line: _Line, row: Int, pixel: Int, channel: Int, is_inside: bool
) -> Iterator[Vector]:
    """Yield the words from `pixel` on. A row that is padding does not move from its one pixel."""
    x, walks = job.axes[3], []
    for index in range(variant.rows_per_word):
        listed = line.rows + (row + index) * _ROW_WORDS
        start = Pointer.at(listed[0] + listed[1] * (pixel * x.source_stride + channel), UINT8)
        walks.append(start.walk(Stride(listed[1] * (job.load_step * x.source_stride), UINT8)))
    for readers in zip(*walks, strict=False):
        word = Variable(line.padding)
        with only_if(Int.of(0).equals(0) if is_inside else pixel.is_index_of(x.source)):
            word.value = _word(variant, [each.load(variant.vectors.lanes) for each in readers])
        yield word.value
        if not is_inside:
            pixel = (pixel + job.load_step).pinned()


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
    x = work.axes[3]
    rows = round_up(work.taps // x.taps, plan.rows_per_word)
    span = (round_up(x.taps, tile.lengths[0]) - 1) * x.dilate
    record = _Job(
        digits=digits_of(plan.split, False, overlap=True),
        axes=list(work.axes),
        channels=work.groups,
        rows=rows,
        listed=layout.reserve(8 * _ROW_WORDS * rows),
        load_step=x.step // tile.stride,
        receptive_field=(tile.height - 1) * x.step + span,
        activation=epilogue.formula_of(problem, work.vectors),
    )
    task = _strip_task.compile(_Variant(work.vectors, plan.data, tile, plan.rows_per_word))
    return job_of(task, record, plan, layout)
