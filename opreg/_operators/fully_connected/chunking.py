"""The chunking rule of FullyConnected: a product of block matrices."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from opreg import Problem
from opreg._operators.common.layers.dtypes import sum_dtype
from opreg._operators.common.windows.boundaries import finest_split
from opreg.chunking import ChunkPlan, ChunkSizes, OutputChunk, Selection, Term, ranges_of


def _starts(sizes: Sequence[int], unit: int = 1) -> list[int]:
    return [each.start // max(unit, 1) for each in ranges_of(sizes)]


def _feature_parts(
    sizes: tuple[int, ...], of_data: ChunkSizes, of_weight: Sequence[int]
) -> list[tuple[tuple[range, ...], range]]:
    """Split the features into boxes of the data's axes `sizes`, each with its columns of weight.

    Only the first of those axes is split, or a box's columns would not be side by side.
    """
    if not sizes:
        return [((), range(1))]
    unit = math.prod(sizes[1:])
    parts = finest_split([_starts(of_data[0]), _starts(of_weight, unit)], sizes[0])
    return [
        ((part, *map(range, sizes[1:])), range(part.start * unit, part.stop * unit))
        for part in parts
    ]


def plan_chunks(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the rows like the data and the hidden units like the weight, and sum over features."""
    last, (by_hidden, by_feature) = len(problem.output.shape) - 1, chunks["weight"]
    axes = [ranges_of(sizes) for sizes in (*chunks["data"][:last], by_hidden)]
    parts = _feature_parts(problem.inputs["data"].shape[last:], chunks["data"][last:], by_feature)
    params = {**problem.params, "num_hidden": None, "no_bias": None, "activation": None}
    planned = {}
    for numbered in product(*map(enumerate, axes)):
        index, box = zip(*numbered, strict=True)
        planned[index] = OutputChunk(box, [])
        for features, columns in parts:
            boxes = {"data": (*box[:-1], *features), "weight": (box[-1], columns)}
            reads = {name: tuple(map(Selection.of, ranges)) for name, ranges in boxes.items()}
            planned[index].terms.append(Term(reads, params, None))
    addends = {"bias": (last,), "residual": tuple(range(last + 1))}
    present = {name: axes for name, axes in addends.items() if name in problem.inputs}
    return ChunkPlan(axes, planned, present, sum_dtype(problem))
