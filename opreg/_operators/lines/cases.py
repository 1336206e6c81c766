"""The conformance kit's calls. Their lines are short and long, contiguous and strided."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.lines.reference import REDUCTIONS
from opreg.cases import HUNDREDS, SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes

_ELEMENTS, _LINES = 40_000, 400
_FLOATS = ("float32", "float64", "float16")
_KNOBS = {
    "dtype": Knob(_FLOATS),
    "outer": Knob(SIZES),
    "length": Knob((*SIZES, 130, 1100)),
    "inner": Knob((*[1] * len(SIZES), *SIZES)),
}


class _Guide(CaseGuide):
    edges = (("outer", 0), ("inner", 0))
    long_axes = dict.fromkeys(("outer", "length", "inner"), HUNDREDS)
    typical = dict.fromkeys(long_axes, 3)

    def rank(self, knobs: Knobs) -> int:
        return 1

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        return {"data": (knobs["outer"], knobs["length"], knobs["inner"])}, params

    def cost(self, problem: Problem) -> float:
        outer, length, inner = problem.inputs["data"].shape
        return float(outer * inner * (length / _ELEMENTS + 1 / _LINES))

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(non_finite=[("data", x) for x in (math.nan, math.inf, -math.inf)])


class ReduceGuide(_Guide):
    knobs = _KNOBS | {"dtype": Knob((*_FLOATS, "int64")), "kind": Knob(tuple(REDUCTIONS))}

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        if knobs["kind"] == "prod":  # a longer product would overflow
            knobs = knobs | {"length": min(knobs["length"], 33)}
        return super().call(knobs, params)

    def expectations(self, problem: Problem) -> Expectations:
        terms, kind = problem.inputs["data"].shape[1], problem.params.kind
        exact = kind not in ("mean", "prod", "norm")
        return super().expectations(problem)._replace(terms=terms, is_exact=exact)


class SoftmaxGuide(_Guide):
    knobs = _KNOBS | {"log": Knob((False, True))}


class NormalizeGuide(_Guide):
    knobs = _KNOBS | {
        "center": Knob((True, False)),
        "eps": Knob((1e-5, 0.5)),
        "group": Knob((1, 1, 2, 5)),
        "scale": Knob((False, True, True)),
        "shift": Knob((False, True, True)),
        "repeats": Knob((None, None, 1, 3)),  # None stands for factors by position
    }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        outer, length, inner = knobs["outer"], knobs["length"], knobs["inner"]
        if inner == 1:
            outer *= knobs["group"]
        else:
            inner *= knobs["group"]
        factor = (outer, 1, inner) if knobs["repeats"] else (1, length, 1)
        shapes: Shapes = {"data": (outer * (knobs["repeats"] or 1), length, inner)}
        return shapes | {name: factor for name in ("scale", "shift") if knobs[name]}, params
