"""A task of the kernel for runs: stage a box, and multiply and finish it panel by panel.

The tile keeps one run's weights in registers, and adds to the sums of all rows in the first cache.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from opreg_numba._conv.quantized import dynamic
from opreg_numba._conv.quantized.dynamic import Range, Rounding
from opreg_numba._conv.quantized.runs import staging
from opreg_numba._conv.quantized.runs.plan import RUN, WORDS
from opreg_numba._conv.quantized.runs.staging import Box, Form
from opreg_numba._jit import integers
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Stride,
    Variable,
    Vector,
    Words,
    call,
    loop,
    minimum,
    only_if,
    prefetch,
    select,
)
from opreg_numba._jit.records import Code, Output, Size, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import epilogue
from opreg_numba._micro.epilogue import FILTER_ROWS, HEADER_WORDS, Activation
from opreg_numba._target.dots import Dot
from opreg_numba._target.sizes import CACHE_LINE
from opreg_numba._target.types import FLOAT32, INT16, UINT8, Vectors

TABLE_ROWS = FILTER_ROWS + 1  # the last has what each filter's weights lack, as they are packed
_AHEAD_BYTES = 2048
_ROWS_TO_FINISH = 4  # at a time, so that an activation has vectors enough to work on


class Variant(NamedTuple):
    vectors: Vectors
    breadth: int

    @property
    def width(self) -> int:
        return self.breadth * self.vectors.lanes

    @property
    def dot(self) -> Dot:
        assert self.vectors.types.dot is not None
        return self.vectors.types.dot


class _Arrays(NamedTuple):
    out: Output
    data: Output
    weight: Weights
    table: Pointer
    residual: Output


class Tasks(NamedTuple):
    """A task takes a box of rows, and a share of the panels.

    Attributes:
        sums: Where a panel's sums lie in scratch.
    """

    stage: Code
    box: Box
    range: Range
    activation: Activation
    rows: Size
    filters: Size
    box_rows: Size
    shares: Size
    share_filters: Size
    sums: Size


def _multiply(
    variant: Variant, job: Tasks, panel: Pointer, rows: Int, memory: Int, is_unsigned: bool
) -> None:
    lanes, width, sums = variant.vectors.lanes, variant.width, panel.like(memory + job.sums)

    def weights_at(word: Int, count: int) -> list[Vector]:
        start = panel + word * width
        packed = [(start + at).load(lanes).viewed(UINT8) for at in range(0, count * width, lanes)]
        return [each + 128 * is_unsigned for each in packed]

    def add(run: Pointer, weights: list[Vector], row: Int, factor: int = 1) -> None:
        words = [(run + word).broadcast(lanes) for word in range(len(weights) // variant.breadth)]
        for index in range(variant.breadth):
            place, own = sums + (row * width + index * lanes), weights[index :: variant.breadth]
            pairs = [*zip(*((words, own) if is_unsigned else (own, words)), strict=True)]
            place.store(integers.plus_dots(variant.dot, place.load(lanes), pairs, factor))

    for term in loop(0, job.box.depth, RUN):
        weights = weights_at(term // 4, WORDS)
        runs = panel.like(memory + job.box.lows + term * job.box.pitch)
        for line in range(0, RUN * width, CACHE_LINE):
            prefetch(Int.of(panel) + term * width + (_AHEAD_BYTES + line))
        for row in loop(rows, may_be_empty=False):
            add(runs + row * WORDS, weights, row)
    for number in loop(Words(memory)[staging.HIGH_COUNT]):
        entry = Pointer.at(memory + job.box.highs + number * staging.HIGH_BYTES, INT16)
        word, row = entry.integer(), (entry + 1).integer()
        add(panel.like(entry + 2), weights_at(word, 1), row, 2**staging.HIGH_BITS)


def _multiply_wide(variant: Variant, job: Tasks, panel: Pointer, rows: Int, memory: Int) -> None:
    """Do as `_multiply`. Widened, only half a run's weights fit the registers."""
    lanes, width, sums = variant.vectors.lanes, variant.width, panel.like(memory + job.sums)
    dot = variant.dot.widener
    assert dot is not None
    for term in loop(0, job.box.depth, RUN // 2):
        start = panel + term * (width // 4)
        packed = [(start + at).load(lanes).viewed(INT16) for at in range(0, 2 * width, lanes)]
        weights = [[each & 255 for each in packed], [each >> 8 for each in packed]]
        runs = panel.like(memory + job.box.wide + term // RUN * (2 * RUN) * job.box.pitch)
        for row in loop(rows, may_be_empty=False):
            first = runs + (row * (2 * WORDS) + term % RUN // 2)
            words = [(first + word).broadcast(lanes) for word in range(WORDS)]
            for index in range(variant.breadth):
                place = sums + (row * width + index * lanes)
                own = [weights[n % 2][n // 2 * variant.breadth + index] for n in range(WORDS)]
                place.store(
                    integers.plus_dots(dot, place.load(lanes), [*zip(words, own, strict=True)])
                )


def _begin(
    variant: Variant, job: Tasks, table: Pointer, out: Pointer, rows: Int, memory: Int
) -> None:
    width, totals = variant.width, table.like(memory + job.box.totals)
    firsts, shifts = ((table + (HEADER_WORDS + n * width)).load(width) for n in (0, FILTER_ROWS))
    is_moved = Words.on_stack([select(Words(memory)[staging.FORM].equals(Form.UNSIGNED), 128, 0)])
    shifts += table.like(is_moved.address).broadcast(width)
    for row in loop(rows):
        sums = firsts.plus_product(shifts, (totals + row).broadcast(width))
        (table.like(memory + job.sums) + row * width).store(sums)
        for at in range(0, width, CACHE_LINE // variant.vectors.types.output.itemsize):
            prefetch(out + (row * job.filters + at))


def _scaled(table: Pointer, width: int, memory: Int) -> Pointer:
    """Return a copy of a panel's table whose factors take in the data's scale."""
    floats = Pointer.at(table, FLOAT32)
    copy, scale = (
        Pointer.on_stack(HEADER_WORDS + FILTER_ROWS * width, FLOAT32),
        Rounding(memory, width).scale,
    )
    factors, offsets = HEADER_WORDS + width, HEADER_WORDS + 2 * width
    (copy + factors).store((floats + factors).load(width) * scale)
    (copy + offsets).store((floats + offsets).load(width))
    return table.like(copy)


def _places(offset: Int, step: Stride, columns: range, array: Pointer) -> Iterator[Pointer]:
    return (row + at for row in (array + offset).walk(step) for at in columns)


def _finish(variant: Variant, job: Tasks, arrays: _Arrays, rows: Int, memory: Int) -> None:
    """Finish a panel, at which the arrays point."""
    vectors, width, table = variant.vectors, variant.width, arrays.table
    if vectors.types.output.is_float:
        table = _scaled(table, width, memory)
    sums, columns = table.like(memory + job.sums), range(0, width, vectors.lanes)
    # The last rows overlap those before. Of too few, each is finished in all places of a tile.
    apart = select(rows < _ROWS_TO_FINISH, 0, 1).pinned()
    count = 1 + apart * (_ROWS_TO_FINISH - 1)
    step = Stride(apart * job.filters, vectors.types.output)
    for first in loop(0, rows, count):
        start = minimum(first, rows - count)
        corner = sums + start * width
        tile = [
            [Variable((corner + apart * (row * width) + at).load(vectors.lanes)) for at in columns]
            for row in range(_ROWS_TO_FINISH)
        ]
        places = partial(_places, start * job.filters, step, columns)
        epilogue.finish_integers(
            vectors, tile, arrays.out, places, job.activation, table, arrays.residual
        )


@Routine.light
def run_task(variant: Variant, job: Tasks, arrays: _Arrays, memory: Int, task: Int) -> None:
    box, share = task // job.shares, task % job.shares * job.share_filters
    row, width, types = box * job.box_rows, variant.width, variant.vectors.types
    rows, notes = minimum(job.box_rows, job.rows - row), Words(memory)
    if types.output.is_float:
        with only_if(dynamic.is_first_task(memory)):
            dynamic.find_range(job.range, arrays.data, memory)
    with only_if(~notes[staging.STAGED_BOX].equals(box + 1)):
        notes[staging.STAGED_BOX] = box + 1
        call(job.stage, job.box, arrays.data, arrays.table, row, row + rows, memory)
    for first in loop(share, minimum(share + job.share_filters, job.filters), width):
        start = row * job.filters + minimum(first, job.filters - width)
        own = _Arrays(
            out=arrays.out + start,
            data=arrays.data,
            weight=arrays.weight + first * (job.box.depth // 4),
            table=arrays.table + (first // width * HEADER_WORDS + first * TABLE_ROWS),
            residual=arrays.residual.skip(start),
        )
        _begin(variant, job, own.table, own.out, rows, memory)
        for form in [*Form][: 1 + (variant.dot.source == UINT8) + bool(variant.dot.widener)]:
            with only_if(notes[staging.FORM].equals(form)):
                if form == Form.WIDE:
                    _multiply_wide(variant, job, own.weight, rows, memory)
                else:
                    _multiply(variant, job, own.weight, rows, memory, form == Form.UNSIGNED)
        _finish(variant, job, own, rows, memory)
