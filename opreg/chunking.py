"""How an operator says that its output can be computed chunk by chunk.

A chunking rule returns a `ChunkPlan`. Each chunk of the output is a sum of terms, and each term is
a small call of the same operator on elements selected from the inputs. For example, a convolution
whose channels lie in two chunks has two terms in each output chunk.

Whoever runs the plan adds the plan's addends, such as a bias, to each finished sum, and then
applies the activation that the parameter `activation` names, if there is one.

A `ChunkingRule` takes the problem and each input's `ChunkSizes`, as in ((2,), (100, 100, 56)).
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from opreg._problem import Problem

__all__ = [
    "ChunkPlan",
    "ChunkSizes",
    "ChunkingRule",
    "Copy",
    "OutputChunk",
    "Selection",
    "Term",
    "follow_data",
    "ranges_of",
]

# The sizes of an array's chunks on each axis, as in Dask: ((2,), (100, 100, 56)).
ChunkSizes = Sequence[Sequence[int]]


def ranges_of(sizes: Sequence[int]) -> list[range]:
    """Return the ranges that chunks of these sizes cover: (2, 3) gives 0:2 and 2:5."""
    return [range(*ends) for ends in pairwise([0, *accumulate(sizes)])]


class Copy(NamedTuple):
    """The assignment `selected[places] = array[source]` on one axis.

    `source` has step 1. If it is a single element, that element fills all the places.
    """

    places: range
    source: range

    def within(self, bounds: range) -> "Copy":
        """Keep only what comes from `array[bounds]`, and make `source` an index into that slice."""
        start = max(self.source.start, bounds.start)
        stop = max(start, min(self.source.stop, bounds.stop))
        places = self.places
        if stop - start < len(self.source):
            places = places[start - self.source.start : stop - self.source.start]
        return Copy(places, range(start - bounds.start, stop - bounds.start))


class Selection(NamedTuple):
    """`length` places on one axis, filled from an array by `copies`. Any other place is zero."""

    length: int
    copies: tuple[Copy, ...]

    @classmethod
    def of(cls, source: range) -> "Selection":
        """Select a plain slice."""
        return cls(len(source), (Copy(range(len(source)), source),) if source else ())

    def within(self, bounds: range) -> "Selection":
        copies = (copy.within(bounds) for copy in self.copies)
        return Selection(self.length, tuple(copy for copy in copies if copy.source))


class Term(NamedTuple):
    """One small call, without the addends and the activation.

    Attributes:
        reads: For each input, what is selected on each of its axes.
        params: The parameters of the call.
        folds: None if the call's output lines up with the chunk. Otherwise that output includes
            padding, and this says, for each axis, to which element of the chunk each place adds.
    """

    reads: dict[str, tuple[Selection, ...]]
    params: dict[str, Any]
    folds: tuple[Selection, ...] | None


class OutputChunk(NamedTuple):
    """A range on each axis of the output, and the calls that add up to it. No calls means zeros."""

    box: tuple[range, ...]
    terms: list[Term]


class ChunkPlan(NamedTuple):
    """The chunks of an output.

    Attributes:
        axes: The chunks' ranges on each axis of the output.
        chunks: The chunks, by their index in that grid.
        addends: The inputs that are added once to each sum, with the output's axes that each has,
            in order. A bias in NCHW has (1,), and an input of the output's shape has them all.
        sum_dtype: The dtype in which a chunk's terms are computed, if they must be added up.
    """

    axes: Sequence[Sequence[range]]
    chunks: dict[tuple[int, ...], OutputChunk]
    addends: Mapping[str, tuple[int, ...]]
    sum_dtype: np.dtype[Any]


# Takes the problem, and the chunk sizes of each input by name.
ChunkingRule = Callable[[Problem, Mapping[str, ChunkSizes]], ChunkPlan]


def follow_data(
    problem: Problem,
    chunks: Mapping[str, ChunkSizes],
    whole: Collection[int] = (),
    unsplit: Collection[str] = (),
) -> ChunkPlan:
    """The rule of an operator that can run on each chunk of its first input alone.

    Args:
        whole: The axes that a call needs in one piece, counted from the end. On these the output
            may have another size, or it may lack them all.
        unsplit: The inputs that each call gets in full. The others broadcast to the first.
    """
    (first, data), output = next(iter(problem.inputs.items())), problem.output.shape
    split = [axis for axis in range(-len(data.shape), 0) if axis not in whole]
    places = split if len(output) == len(data.shape) else range(-len(split), 0)
    axes = [[range(size)] for size in output]
    for axis, place in zip(split, places, strict=True):
        axes[place] = ranges_of(chunks[first][axis])
    planned = {}
    for index in product(*(range(len(ranges)) for ranges in axes)):
        box = tuple(ranges[at] for ranges, at in zip(axes, index, strict=True))
        parts = {axis: box[place] for axis, place in zip(split, places, strict=True)}
        reads = {}
        for name, spec in problem.inputs.items():
            own = {} if name in unsplit else parts
            sizes = enumerate(spec.shape, -len(spec.shape))
            ranges = (own[axis] if axis in own and n > 1 else range(n) for axis, n in sizes)
            reads[name] = tuple(map(Selection.of, ranges))
        planned[index] = OutputChunk(box, [Term(reads, dict(problem.params), None)])
    return ChunkPlan(axes, planned, {}, problem.output.dtype)
