"""Fetches boxes of large arrays into the second cache, a few lines after each gather tile.

A copy that has to wait for memory does nothing else meanwhile. So while a task multiplies, it asks
for the lines that it will store its results in, and for those that the next task will stage.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from opreg_numba._jit.ir import (
    Index,
    Int,
    Pointer,
    Word,
    Words,
    branches,
    call,
    loop,
    maximum,
    minimum,
    only_if,
    prefetch,
    select,
)
from opreg_numba._jit.records import Code, Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.staging import Region
from opreg_numba._target.sizes import CACHE_LINE
from opreg_numba._target.types import Vectors

_CHUNK_BYTES = 4 * CACHE_LINE
_MOST_CHUNKS = 8  # in one step. More would fill the queue of misses, and hold up the next tile.
_RUN_STREAMS = 8, 2  # the parts of a run that are fetched side by side: source and target
_LEVELS = 5  # the chunks of a run, and then the four other axes of a box


class _Walk(IntEnum):
    """The words of a walk through one box. Each level then has an index, a count and a step."""

    ADDRESS = 0
    LEFT = 1  # the chunks that are still to fetch
    PACE = 2  # the chunks of one step
    LEVELS = 3


_WALK_WORDS = _Walk.LEVELS + 3 * _LEVELS
SOURCE, TARGET = range(2)


class Lookahead(NamedTuple):
    """What a task needs to fetch ahead. It spreads a box over so many steps, or tiles.

    `step` is null if nothing is fetched.
    """

    start: Code
    step: Code
    source_steps: Size
    target_steps: Size


NO_LOOKAHEAD = Lookahead(0, 0, 0, 0)


def lookahead_of(vectors: Vectors, pays: Any, source_steps: int, target_steps: int) -> Lookahead:
    """`pays` is 0 or 1, and may be open."""
    if type(pays) is int and not pays:
        return NO_LOOKAHEAD
    return Lookahead(_start.compile(vectors), _step.compile() * pays, source_steps, target_steps)


class Walks:
    """Emits one task's two walks. `address` is for `step`, and null if there is no lookahead."""

    def __init__(self, lookahead: Lookahead) -> None:
        self._lookahead, self._words = lookahead, Words.on_stack([0] * (1 + 2 * _WALK_WORDS))
        self.address = select(lookahead.step > 0, self._words.address, 0)
        with only_if(lookahead.step > 0):
            self._words[0] = lookahead.step

    def start(
        self, side: int, region: Region, box: Words, tensor: Pointer, channels: Index
    ) -> None:
        """Begin on a box of the source or of the target, as `staging.move` would take it."""
        lookahead, walk = self._lookahead, self._words + (1 + side * _WALK_WORDS)
        with only_if(lookahead.step > 0):
            steps = lookahead.target_steps if side == TARGET else lookahead.source_steps
            call(lookahead.start, walk, region, box, tensor, channels, steps)


def step(walks: Words) -> None:
    """Emit one step of both walks."""
    with only_if(walks.address > 0):
        call(walks[0], walks + 1)


def cursors_at(vectors: Vectors, *runs: tuple[Word, Index]) -> Words:
    """Begin on a run of the source and one of the target, each as its start and its elements."""
    return Words.on_stack(
        [
            word
            for (start, length), streams in zip(runs, _RUN_STREAMS, strict=True)
            for word in (start, length * vectors.itemsize // streams)
        ]
    )


def fetch_runs(vectors: Vectors, cursors: Words, *counts: int) -> None:
    """For a tile that goes through its arrays in order: fetch so many vectors of each run."""
    for side, (count, streams) in enumerate(zip(counts, _RUN_STREAMS, strict=True)):
        cursor, pitch = cursors[2 * side], cursors[2 * side + 1]
        nbytes = count * vectors.lanes * vectors.itemsize // streams
        for offset in range(0, nbytes, CACHE_LINE):
            for stream in range(streams):
                prefetch(cursor + pitch * stream + offset)
        cursors[2 * side] = cursor + nbytes


@Routine.plain
def _start(
    vectors: Vectors,
    walk: Words,
    region: Region,
    box: Words,
    tensor: Pointer,
    channels: Int,
    steps: Int,
) -> None:
    first, counts = staging.part_inside(region, box, tensor)
    spatial = [(counts[axis], region.axes[axis].stride) for axis in reversed(range(4))]
    across = minimum(channels, region.most_channels), region.channel_stride
    # From the shortest stride to the longest.
    is_planar = region.channel_stride > region.axes[3].stride
    planar, interleaved = [*spatial[:3], across, spatial[3]], [across, *spatial]
    axes = [
        (
            select(is_planar, one[0], other[0]),
            select(is_planar, one[1], other[1]) * vectors.itemsize,
        )
        for one, other in zip(planar, interleaved, strict=True)
    ]
    run, levels = axes[0][0] * axes[0][1], []
    for count, stride in axes[1:]:
        joins = stride < run + _CHUNK_BYTES
        run = select(joins, run + (count - 1) * stride, run)
        levels.append((select(joins, minimum(count, 1), count), stride))
    levels.insert(0, ((maximum(run, 0) + (_CHUNK_BYTES - 1)) // _CHUNK_BYTES, Int.of(_CHUNK_BYTES)))
    chunks = Int.of(1)
    for number, (count, stride) in enumerate(levels):
        level = walk + (_Walk.LEVELS + 3 * number)
        level[0], level[1], level[2] = 0, count, stride
        chunks *= count
    walk[_Walk.ADDRESS], walk[_Walk.LEFT] = first, chunks
    walk[_Walk.PACE] = minimum((chunks + (steps - 1)) // steps, _MOST_CHUNKS)


@Routine.plain
def _step(_: None, walks: Words) -> None:
    for walk in (walks, walks + _WALK_WORDS):
        count = minimum(walk[_Walk.PACE], walk[_Walk.LEFT])
        walk[_Walk.LEFT] -= count
        for _chunk in loop(count):
            for offset in range(0, _CHUNK_BYTES, CACHE_LINE):
                prefetch(walk[_Walk.ADDRESS] + offset)
            _advance(walk, 0)


def _advance(walk: Words, number: int) -> None:
    """Count on by one at a level, and carry into the next at its end."""
    level = walk + (_Walk.LEVELS + 3 * number)
    for is_inside in branches(level[0] + 1 < level[1]):
        if is_inside:
            walk[_Walk.ADDRESS] += level[2]
            level[0] += 1
        else:
            walk[_Walk.ADDRESS] -= level[0] * level[2]
            level[0] = 0
            if number + 1 < _LEVELS:
                _advance(walk, number + 1)
