"""The movers: each copies a tile of columns, rows and planes that has one pattern of strides.

Nothing outside the tile is touched, so the last vector of a row overlaps the one before it.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import opreg
from opreg_numba._jit.ir import Int, Pointer, Words, mixed
from opreg_numba._jit.records import Output, Source, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import copies
from opreg_numba._micro.copies import CHANNEL, Side, X, Y
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.types import Vectors

_MAX_TRANSPOSED = 16  # a larger square of bytes would not fit in the registers


class Mover(NamedTuple):
    """A function of this module, and the constant that it is compiled for."""

    vectors: Vectors
    name: str
    factor: int


class _Tile(NamedTuple):
    """A tile on the axes of `copies`: its columns are x, its rows the channels and its planes y."""

    source: Side
    target: Side
    counts: list[Int]

    def turned(self) -> "_Tile":
        """Make the columns the channels, and the rows x."""

        def turn(values: list[Int]) -> list[Int]:
            return [*values[:X], values[CHANNEL], values[X]]

        source, target = (Side(side.start, turn(side.strides)) for side in self[:2])
        return _Tile(source, target, turn(self.counts))


def _runs(mover: Mover, tile: _Tile) -> None:
    """Both sides are contiguous along the columns."""
    copies.copy_runs(mover.vectors, *tile.turned(), along=CHANNEL)


def _elements(_: Mover, tile: _Tile) -> None:
    copies.copy_elements(*tile)


def _transpose(mover: Mover, tile: _Tile, along: int) -> None:
    vectors = mover.vectors._replace(lanes=min(mover.vectors.lanes, _MAX_TRANSPOSED))
    copies.copy_transposed(vectors, *tile, along=along)


def _from_planes(mover: Mover, tile: _Tile) -> None:
    """The source is contiguous along the columns, and the target along the rows."""
    _transpose(mover, tile, X)


def _to_planes(mover: Mover, tile: _Tile) -> None:
    """The target is contiguous along the columns, and the source along the rows."""
    _transpose(mover, tile, CHANNEL)


def _sweep(mover: Mover, tile: _Tile, axes: list[int]) -> Iterator[tuple[int, Pointer, Pointer]]:
    """Emit loops over `axes` and then the columns. Yield a vector's width and its two addresses."""
    for width in copies.widths(mover.vectors.lanes, tile.counts[X]):
        for indices in copies.nest(tile.counts, [*axes, X], {X: width}):
            yield width, tile.source.at(indices), tile.target.at(indices)


def _pick(mover: Mover, tile: _Tile) -> None:
    """The target is contiguous along the columns, where the source has the stride `factor`."""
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
    """The source is contiguous along the columns, and its `factor` rows alternate in the target."""
    count, stride = mover.factor, tile.source.strides[CHANNEL]
    for width, reader, writer in _sweep(mover, tile, [Y]):
        rows = [(reader + stride * row).load(width) for row in range(count)]
        for first in range(0, count * width, width):
            picks = [(place % count, place // count) for place in range(first, first + width)]
            (writer + first).store(mixed(rows, picks))


_MOVERS: dict[str, Callable[[Mover, _Tile], None]] = {
    emit.__name__.removeprefix("_"): emit
    for emit in (_runs, _elements, _from_planes, _to_planes, _pick, _interleave)
}


@Routine
def move(mover: Mover, source: Source, target: Output, strides: Table, counts: Words) -> None:
    """Copy a tile. `strides` has the source's and then the target's, in the order of `counts`."""

    def on_axes(words: Words, rest: int) -> list[Int]:
        return [Int.of(rest), Int.of(rest), words[2], words[0], words[1]]

    sides = Side(source, on_axes(strides, 0)), Side(target, on_axes(strides + 3, 0))
    _MOVERS[mover.name](mover, _Tile(*sides, on_axes(counts, 1)))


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
    cycles = nbytes * (1 + cpu.costs.write) / cpu.costs.l3_bytes_per_cycle
    threads = max(1, min(problem.num_threads, int(cycles // cpu.costs.hand_off)))
    return JobOp(Job(task, record, tasks, threads, scratch, cycles / threads))
