"""The movers: each copies a tile of columns, rows and planes that has one pattern of strides.

| mover       | in the source              | in the target               |
| ----------- | -------------------------- | --------------------------- |
| runs        | columns are neighbours     | columns are neighbours      |
| from_planes | columns are neighbours     | rows are neighbours         |
| to_planes   | rows are neighbours        | columns are neighbours      |
| pick        | columns are `factor` apart | columns are neighbours      |
| interleave  | columns are neighbours     | the `factor` rows alternate |
| elements    | anything                   | anything                    |

Nothing outside the tile is touched, so the last vector of a row overlaps the one before it.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import opreg
from opreg_numba._jit.ir import Int, Pointer, Words, mixed
from opreg_numba._jit.records import Output, Source, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import copies
from opreg_numba._micro.copies import CHANNEL, Side, X, Y
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, threads_for
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import times
from opreg_numba._target.types import Vectors

_MAX_TRANSPOSED = 16  # a larger square of bytes would not fit in the registers


class Mover(NamedTuple):
    """One of the patterns above, and the constant that it is compiled for."""

    vectors: Vectors
    name: str
    factor: int


class _Tile(NamedTuple):
    """A tile on the axes of `copies`: its planes are y, and its columns and rows x and channels."""

    source: Side
    target: Side
    counts: list[Int]


def _sweep(mover: Mover, tile: _Tile, axes: list[int]) -> Iterator[tuple[int, Pointer, Pointer]]:
    """Emit loops over `axes` and then the columns. Yield a vector's width and its two addresses."""
    for width in copies.widths(mover.vectors.lanes, tile.counts[X]):
        for indices in copies.nest(tile.counts, [*axes, X], {X: width}):
            yield width, tile.source.at(indices), tile.target.at(indices)


def _pick(mover: Mover, tile: _Tile) -> None:
    for width, reader, writer in _sweep(mover, tile, [Y, CHANNEL]):
        if mover.factor == 0:
            writer.store(reader.broadcast(width))
            continue
        wanted = [lane * mover.factor for lane in range(width)]
        last = max(wanted) + 1 - width
        starts = [*range(min(wanted), last, width), last]
        owners = [min((offset - starts[0]) // width, len(starts) - 1) for offset in wanted]
        picks = [(n, offset - starts[n]) for n, offset in zip(owners, wanted, strict=True)]
        writer.store(mixed([(reader + start).load(width) for start in starts], picks))


def _interleave(mover: Mover, tile: _Tile) -> None:
    count, stride = mover.factor, tile.source.strides[CHANNEL]
    for width, reader, writer in _sweep(mover, tile, [Y]):
        rows = [(reader + stride * row).load(width) for row in range(count)]
        for first in range(0, count * width, width):
            picks = [(place % count, place // count) for place in range(first, first + width)]
            (writer + first).store(mixed(rows, picks))


@Routine.light
def move(mover: Mover, source: Source, target: Output, strides: Table, counts: Words) -> None:
    """Copy a tile. `strides` has the source's and then the target's, in the order of `counts`."""

    def on_axes(words: Words, rest: int) -> list[Int]:
        columns, rows, planes = words[0], words[1], words[2]
        # Only runs along the channels are copied with a prefetch for the target's next line.
        last_two = [rows, columns] if mover.name == "runs" else [columns, rows]
        return [Int.of(rest), Int.of(rest), planes, *last_two]

    sides = Side(source, on_axes(strides, 0)), Side(target, on_axes(strides + 3, 0))
    tile, vectors = _Tile(*sides, on_axes(counts, 1)), mover.vectors
    if mover.name == "runs":
        copies.copy_runs(vectors, *tile, along=CHANNEL)
    elif mover.name == "elements":
        copies.copy_elements(*tile)
    elif mover.name == "pick":
        _pick(mover, tile)
    elif mover.name == "interleave":
        _interleave(mover, tile)
    else:
        vectors = vectors._replace(lanes=min(vectors.lanes, _MAX_TRANSPOSED))
        copies.copy_transposed(vectors, *tile, along=X if mover.name == "from_planes" else CHANNEL)


def moving_op(
    problem: opreg.Problem,
    cpu: Cpu,
    task: int,
    record: Any,
    tasks: int,
    scratch: ScratchLayout | None = None,
) -> JobOp:
    """Make an Op with as many threads as the size of the output can keep busy."""
    nbytes = math.prod(problem.output.shape) * problem.output.dtype.itemsize
    cycles = times(nbytes, (1 + cpu.costs.write) / cpu.costs.l3_bytes_per_cycle)
    threads = threads_for(cycles, problem, cpu)
    return JobOp(Job(task, record, tasks, threads, scratch, cycles // threads))
