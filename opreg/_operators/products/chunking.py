"""The chunking rules of FullyConnected and MatMul: products of block matrices."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from opreg import Problem
from opreg._operators.common.chunking import Box, finest_split, plan_of, selected, starts_of
from opreg._operators.products.inference import turned
from opreg.chunking import ChunkPlan, ChunkSizes, Selection, Term, ranges_of


def _feature_parts(of_data: ChunkSizes, of_weight: Sequence[int]) -> list[tuple[Box, range]]:
    """Split the features into boxes of the data, each with its columns of the weight.

    Only the first of the data's axes is split, or a box's columns would not be side by side.
    """
    if not of_data:
        return [((), range(1))]
    first, *rest = map(sum, of_data)
    unit = math.prod(rest)
    by_weight = [start // max(unit, 1) for start in starts_of(of_weight)]
    return [
        ((part, *map(range, rest)), range(part.start * unit, part.stop * unit))
        for part in finest_split([starts_of(of_data[0]), by_weight], first)
    ]


def fully_connected(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the rows like the data and the hidden units like the weight, and sum over features."""
    last, (by_hidden, by_feature) = len(problem.output.shape) - 1, chunks["weight"]
    parts = _feature_parts(chunks["data"][last:], by_feature)
    params = {**problem.params, "num_hidden": None, "no_bias": None, "activation": None}

    def term(box: Box, features: Box, columns: range) -> Term:
        reads = {"data": selected(box[:-1] + features), "weight": selected((box[-1], columns))}
        return Term(reads, params, None)

    boxes = product(*map(ranges_of, chunks["data"][:last]), ranges_of(by_hidden))
    return plan_of(problem, {box: [term(box, *part) for part in parts] for box in boxes})


def _split(size: int, *choices: Sequence[int]) -> list[range]:
    return finest_split(map(starts_of, choices), size)


def matmul(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Split the rows like `a` and the columns like `b`, and any other axis like the finer one."""
    shape, turns = problem.output.shape, {n: problem.params[f"transpose_{n}"] for n in "ab"}
    a, b = ([(1,)] * (len(shape) - len(chunks[n])) + [*turned(chunks[n], turns[n])] for n in "ab")
    axes = [*map(_split, shape[:-2], a, b), _split(shape[-2], a[-2]), _split(shape[-1], b[-1])]
    parts = _split(sum(a[-1]), a[-1], b[-2])

    def read(name: str, batch: Sequence[range], *matrix: range) -> tuple[Selection, ...]:
        pairs = zip(batch[::-1], problem.inputs[name].shape[-3::-1], strict=False)
        own = [range(1) if size == 1 else part for part, size in pairs][::-1]
        return selected((*own, *turned(matrix, turns[name])))

    def term(box: Box, depth: range) -> Term:
        *batch, rows, columns = box
        reads = {"a": read("a", batch, rows, depth), "b": read("b", batch, depth, columns)}
        return Term(reads, dict(problem.params), None)

    return plan_of(problem, {box: [term(box, part) for part in parts] for box in product(*axes)})
