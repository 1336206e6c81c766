"""The conformance kit's calls of an operator whose arrays may have any shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opreg import Problem
from opreg.cases import SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes, per_axis

_ELEMENTS = 40_000  # the most that one case usually has


class ShapeGuide(CaseGuide):
    """Draws a shape, beside the knobs that it is given for the dtype and the parameters."""

    edges: Sequence[tuple[str, Any]] = (("ndim", 0), ("size", 0), ("size", 131))

    def __init__(self, knobs: Mapping[str, Knob]) -> None:
        self.knobs = {"ndim": Knob((1, 2, 2, 3, 4, 0)), "size": Knob(SIZES, True), **knobs}

    def rank(self, knobs: Knobs) -> int:
        return max(int(knobs["ndim"]), 1)

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        return {"data": per_axis(knobs["size"], knobs["ndim"])}, params

    def cost(self, problem: Problem) -> float:
        specs = (problem.output, *problem.inputs.values())
        return float(max(math.prod(spec.shape) for spec in specs) / _ELEMENTS)

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(non_finite=[("data", x) for x in (math.nan, math.inf, -math.inf)])
