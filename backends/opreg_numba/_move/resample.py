"""`Resample`: each row of the target is a row of the source, or a blend of a few.

Vectors run along the inner axis. Where that is too short, as on the last axis of an image, a task
transposes a few lines into scratch, so that vectors run across the lines, and transposes back.
"""

import math
from typing import NamedTuple

import opreg
from opreg.axes import Lines
from opreg.sizes import largest, smallest
from opreg_numba._jit.ir import (
    Index,
    Int,
    Variable,
    Vector,
    Words,
    call,
    loop,
    maximum,
    minimum,
    overlapping,
    select,
)
from opreg_numba._jit.records import Code, Output, Size, Source, Table, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import widths
from opreg_numba._move.movers import Mover, move, moving_op
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.job import JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Vectors

_OUTPUT, _DATA, _INDICES, _WEIGHTS = range(4)
_UNROLLED_TAPS = (2, 4)  # linear and cubic
_SHORT_RUN = 8
_MIN_LINES, _MAX_LINES = 4, 32  # that are transposed together


class Blend(NamedTuple):
    """A variant of `blend`.

    Attributes:
        taps: One of `_UNROLLED_TAPS`, 0 to copy rows without weights, or None for any number.
    """

    vectors: Vectors
    taps: int | None


@Routine
def blend(
    variant: Blend,
    source: Source,
    target: Output,
    indices: Table,
    weights: Weights,
    taps: Int,
    length: Int,
    rows: Int,
    run: Int,
    stride: Int,
) -> None:
    """Write `run` elements of each of `rows` rows. On both sides, rows lie `stride` apart."""

    def row_of(entry: Index) -> Source:
        index = indices[entry]
        position = select(index < 0, index + length, index)
        return source + minimum(maximum(position, 0), length - 1) * stride

    for width in widths(variant.vectors.lanes, run):
        for row in loop(rows):
            first = row * taps
            readers = [row_of(first + tap) for tap in range(variant.taps or 1)]
            factors = [
                (weights + (first + tap)).broadcast(width)
                for tap in range(1 if variant.taps is None else variant.taps)
            ]
            for at in overlapping(run, width):
                values = [(reader + at).load(width) for reader in readers]
                total: Variable[Vector] = Variable(values[0] * factors[0] if factors else values[0])
                for value, factor in zip(values[1:], factors[1:], strict=True):
                    total.value = total.value.plus_product(value, factor)
                for entry in loop(first + 1, first + taps) if variant.taps is None else ():
                    value = (row_of(entry) + at).load(width)
                    factor = (weights + entry).broadcast(width)
                    total.value = total.value.plus_product(value, factor)
                (target + (row * stride + at)).store(total.value)


class _Work(NamedTuple):
    """The sizes of a problem, and of a tile of it. A line is one index of the outer axis.

    Attributes:
        staged_source, staged_target: Where the transposed lines lie in scratch, in elements.
    """

    blend: Code
    itemsize: Size
    lines: Size
    length: Size
    rows: Size
    taps: Size
    inner: Size
    tile_lines: Size
    tile_rows: Size
    tile_inner: Size
    stage: Code = 0
    unstage: Code = 0
    staged_source: Size = 0
    staged_target: Size = 0


def _blend_rows(
    work: _Work, operands: Words, source: Int, target: Int, row: Int, run: Int, stride: Int
) -> None:
    """Compute the tile of rows that starts at `row`."""
    entry, rows = row * work.taps, minimum(work.tile_rows, work.rows - row)
    tables = operands[_INDICES] + entry * 8, operands[_WEIGHTS] + entry * work.itemsize
    call(work.blend, source, target, *tables, work.taps, work.length, rows, run, stride)


@Routine
def _direct(_: None, work: _Work, operands: Words, _scratch: Int, index: Int) -> None:
    starts, rest = [], index
    for size, tile in ((work.inner, work.tile_inner), (work.rows, work.tile_rows)):
        tiles = (size + tile - 1) // tile
        starts.append(rest % tiles * tile)
        rest //= tiles
    (column, row), first = starts, rest * work.tile_lines
    run = minimum(work.tile_inner, work.inner - column)
    for line in loop(first, minimum(first + work.tile_lines, work.lines)):
        source = operands[_DATA] + (line * work.length * work.inner + column) * work.itemsize
        target = ((line * work.rows + row) * work.inner + column) * work.itemsize
        _blend_rows(work, operands, source, operands[_OUTPUT] + target, row, run, work.inner)


@Routine
def _staged(_: None, work: _Work, operands: Words, scratch: Int, index: Int) -> None:
    first = index * work.tile_lines
    lines = minimum(work.tile_lines, work.lines - first)
    source, target = (
        scratch + at * work.itemsize for at in (work.staged_source, work.staged_target)
    )

    def transpose(mover: Int, reader: Int, writer: Int, columns: Int, *strides: Index) -> None:
        call(mover, reader, writer, Words.on_stack(strides), Words.on_stack([columns, lines, 1]))

    read, written, run = work.length * work.inner, work.rows * work.inner, lines * work.inner
    data = operands[_DATA] + first * read * work.itemsize
    transpose(work.stage, data, source, read, 1, read, 0, lines, 1, 0)
    # The staged source stays in the second-level cache, and a tile of the target in the first.
    for row in loop(0, work.rows, work.tile_rows):
        _blend_rows(work, operands, source, target, row, run, run)
        columns = minimum(work.tile_rows, work.rows - row) * work.inner
        out = operands[_OUTPUT] + (first * written + row * work.inner) * work.itemsize
        transpose(work.unstage, target, out, columns, lines, 1, 0, 1, written, 0)


def resample_op(problem: opreg.Problem, cpu: Cpu) -> JobOp:
    vectors = Vectors.of(cpu, problem.output.dtype)
    parts = problem.output.dtype.itemsize // vectors.itemsize
    (lines, length, inner, *_), table = Lines.along(problem), problem.inputs["indices"].shape
    taps = table[-1] if "weights" in problem.inputs else 1
    rows, inner, itemsize = math.prod(table) // taps, inner * parts, vectors.itemsize
    unrolled = (taps if taps in _UNROLLED_TAPS else None) if "weights" in problem.inputs else 0
    code = blend.compile(Blend(vectors, unrolled))
    sizes, per_task = (lines, length, rows, taps, inner), cpu.l1 // 2 // itemsize
    staged = smallest(lines, _MAX_LINES, cpu.l2 // 2 // itemsize // (length * inner))
    is_short = inner < min(vectors.lanes, _SHORT_RUN) and staged >= _MIN_LINES
    if is_short and length <= 2 * rows * taps:  # or else most of a staged line goes unused
        tile_rows, layout = smallest(per_task // (2 * _MAX_LINES), rows), ScratchLayout(itemsize)
        work = _Work(code, itemsize, *sizes, staged, tile_rows, inner)._replace(
            stage=move.compile(Mover(vectors, "from_planes", 0)),
            unstage=move.compile(Mover(vectors, "to_planes", 0)),
            staged_source=layout.reserve(staged * length * inner),
            staged_target=layout.reserve(staged * tile_rows * inner),
        )
        tasks = ceil_div(lines, staged)
        return moving_op(problem, cpu, _staged.compile(), work, tasks, layout)
    tile_inner = balanced(inner, per_task)
    tile_rows = largest(smallest(per_task // tile_inner, rows), 1)
    tile_lines = largest(per_task // (tile_inner * tile_rows), 1)
    work = _Work(code, itemsize, *sizes, tile_lines, tile_rows, tile_inner)
    tasks = ceil_div(lines, tile_lines) * ceil_div(rows, tile_rows) * ceil_div(inner, tile_inner)
    return moving_op(problem, cpu, _direct.compile(), work, tasks)
