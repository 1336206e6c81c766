"""`Assemble`: deals the tiles of all pieces out to tasks, in which a mover copies each."""

from operator import itemgetter
from typing import NamedTuple

import opreg
from opreg.sizes import sizes_in
from opreg_numba._jit.ir import Int, Variable, Words, call, loop, minimum, only_if
from opreg_numba._jit.records import Code, Size, Table, each
from opreg_numba._jit.routine import Routine
from opreg_numba._move.movers import Mover, move, moving_op
from opreg_numba._move.pieces import Box, box_of, interleaved, nest_of
from opreg_numba._runtime.job import JobOp
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Vectors

_MOVER_AXES = 3


class _Cut(NamedTuple):
    """An axis on which a piece has several tiles.

    Attributes:
        target, source: The bytes from one tile to the next.
        slot: Which of the mover's counts it sets. The loops around the mover share a spare one.
    """

    target: Size
    source: Size
    tiles: Size
    tile: Size
    size: Size
    slot: Size


class _Piece(NamedTuple):
    """A piece, whose tiles are shared evenly by `tasks` tasks. Its offsets count bytes.

    Attributes:
        shape: The counts of a whole tile, and then the mover's strides.
    """

    first_task: Size
    tasks: Size
    tiles: Size
    mover: Code
    operand: Size
    source: Size
    target: Size
    cut_count: Size
    cuts: list[_Cut]
    shape: Table


class _Pieces(NamedTuple):
    piece_count: Size
    pieces: list[_Piece]


def _copy_tile(piece: _Piece, operands: Words, tile: Int) -> None:
    shape = piece.shape
    counts = Words.on_stack([*(shape[axis] for axis in range(_MOVER_AXES)), 0])
    source, target = Variable(operands[piece.operand]), Variable(operands[0])
    rest = Variable(tile)
    for cut in each(piece.cuts, piece.cut_count):
        index, rest.value = rest.value % cut.tiles, rest.value // cut.tiles
        source.value += index * cut.source
        target.value += index * cut.target
        counts[cut.slot] = minimum(cut.tile, cut.size - index * cut.tile)
    strides = shape + _MOVER_AXES
    call(piece.mover, source.value + piece.source, target.value + piece.target, strides, counts)


@Routine.plain
def _task(_: None, job: _Pieces, operands: Words, _scratch: Int, index: Int) -> None:
    """Copy the same share of each piece of a group, so that they fill cache lines together."""
    for piece in each(job.pieces, job.piece_count):
        share = index - piece.first_task
        with only_if(share.is_index_of(piece.tasks)):
            first, stop = (piece.tiles * edge // piece.tasks for edge in (share, share + 1))
            for tile in loop(first, stop):
                _copy_tile(piece, operands, tile)


def _record(box: Box, vectors: Vectors, first_task: int, tasks: int) -> _Piece:
    mover, factor, axes, tile = nest_of(box, ceil_div(box.elements, tasks), vectors.line)
    itemsize, cuts, tiles = vectors.itemsize, [], 1
    for place, (size, source, target) in enumerate(axes):
        step = tile[place] if place < _MOVER_AXES else 1
        if size is not step and (sizes_in((size, step)) or size > step):
            nbytes, count, slot = step * itemsize, ceil_div(size, step), min(place, _MOVER_AXES)
            cuts.append((target, _Cut(target * nbytes, source * nbytes, count, step, size, slot)))
            tiles *= count
    cuts.sort(key=itemgetter(0))  # so that one tile follows another along the target
    _, sources, targets = zip(*axes[:_MOVER_AXES], strict=True)
    return _Piece(
        first_task=first_task,
        tasks=tasks,
        tiles=tiles,
        mover=move.compile(Mover(vectors, mover, factor)),
        operand=box.number + 1,
        source=box.source * itemsize,
        target=box.target * itemsize,
        cut_count=len(cuts),
        cuts=[cut for _, cut in cuts],
        shape=(*tile, *sources, *targets),
    )


def assemble_op(problem: opreg.Problem, cpu: Cpu) -> JobOp:
    vectors = Vectors.of(cpu, problem.output.dtype)
    parts = problem.output.dtype.itemsize // vectors.itemsize
    boxes = [box_of(piece, parts) for piece in problem.params.pieces if 0 not in piece[1]]
    per_task = cpu.l1 // 2 // vectors.itemsize  # its source and its target fill that cache
    pieces: list[_Piece] = []
    total = 0
    for group in interleaved(boxes):
        tasks = ceil_div(sum(box.elements for box in group), per_task)
        pieces += [_record(box, vectors, total, tasks) for box in group]
        total += tasks
    return moving_op(problem, cpu, _task.compile(), _Pieces(len(pieces), pieces), total)
