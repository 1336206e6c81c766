"""What the chunking rules share, apart from `opreg.chunking`.

An axis is split by a list of starts: [0, 4, 8] splits a size of 10 into 0:4, 4:8 and 8:10.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise, product

from opreg import Problem
from opreg._operators.common.dtypes import sum_dtype
from opreg.chunking import ChunkPlan, OutputChunk, Selection, Term

Box = tuple[range, ...]


def starts_of(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(sizes[:-1])]


def finest_split(choices: Iterable[list[int]], size: int) -> list[range]:
    """Split an axis by whichever list of starts gives the most ranges."""
    inside = max(({start for start in starts if 0 < start < size} for starts in choices), key=len)
    return [range(*ends) for ends in pairwise([0, *sorted(inside), size])]


def selected(box: Iterable[range]) -> tuple[Selection, ...]:
    return tuple(map(Selection.of, box))


def folds_into(box: Box, written: tuple[Selection, ...]) -> tuple[Selection, ...] | None:
    """Return the `Term.folds` of a call whose output is `written`, for the chunk at `box`."""
    return None if written == selected(box) else tuple(map(Selection.within, written, box))


def plan_of(problem: Problem, terms: Mapping[Box, list[Term]]) -> ChunkPlan:
    """Make a plan from the terms of every box of the output. On each axis, they come in order."""
    axes = [list(dict.fromkeys(ranges)) for ranges in zip(*terms, strict=True)]
    grid = zip(product(*(range(len(ranges)) for ranges in axes)), product(*axes), strict=True)
    chunks = {index: OutputChunk(box, terms[box]) for index, box in grid}
    channel_axis = 1 if problem.params.get("layout") == "channels_first" else len(axes) - 1
    addends = {"bias": (channel_axis,), "residual": tuple(range(len(axes)))}
    present = {name: own for name, own in addends.items() if name in problem.inputs}
    return ChunkPlan(axes, chunks, present, sum_dtype(problem))
