"""The kit's guide and the chunking rule of an operator that maps each element of `data` alone."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

from opreg import Problem
from opreg.cases import SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes, per_axis
from opreg.chunking import ChunkPlan, ChunkSizes, OutputChunk, Selection, Term, ranges_of

_ELEMENTS = 40_000  # the most that one case usually has


class ElementwiseGuide(CaseGuide):
    """Draws a shape, beside the knobs that it is given for the dtype and the parameters."""

    edges = (("ndim", 0), ("size", 0), ("size", 131))

    def __init__(self, knobs: Mapping[str, Knob]) -> None:
        self.knobs = {"ndim": Knob((1, 2, 2, 3, 4, 0)), "size": Knob(SIZES, True), **knobs}

    def rank(self, knobs: Knobs) -> int:
        return max(int(knobs["ndim"]), 1)

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        return {"data": per_axis(knobs["size"], knobs["ndim"])}, params

    def cost(self, problem: Problem) -> float:
        return float(math.prod(problem.output.shape) / _ELEMENTS)

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(non_finite=[("data", x) for x in (math.nan, math.inf, -math.inf)])


def plan_chunks(problem: Problem, chunks: Mapping[str, ChunkSizes]) -> ChunkPlan:
    """Give the output the chunks of the data."""
    axes = [ranges_of(sizes) for sizes in chunks["data"]]
    planned = {}
    for index in product(*(range(len(ranges)) for ranges in axes)):
        box = tuple(ranges[at] for ranges, at in zip(axes, index, strict=True))
        term = Term({"data": tuple(map(Selection.of, box))}, dict(problem.params), None)
        planned[index] = OutputChunk(box, [term])
    return ChunkPlan(axes, planned, {}, problem.output.dtype)
