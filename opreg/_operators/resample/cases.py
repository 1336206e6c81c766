"""The conformance kit's calls of `Resample`. On a short axis, some indices fall outside it."""

import math
from typing import Any

from opreg import Problem
from opreg.cases import HUNDREDS, SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes

_ELEMENTS = 40_000


class ResampleGuide(CaseGuide):
    knobs = {  # noqa: RUF012
        "dtype": Knob(("float32", "float64", "float16", "uint8", "int64")),
        "outer": Knob(SIZES),
        "length": Knob((1, 2, 3, 5, 9, 17)),
        "inner": Knob((1, 1, 1, *SIZES)),
        "rows": Knob(SIZES),
        "taps": Knob((None, 1, 2, 2, 3, 4, 7)),  # None stands for a call without weights
    }
    edges = (("outer", 0), ("rows", 0), ("inner", 0))
    long_axes = dict.fromkeys(("outer", "length", "inner", "rows"), HUNDREDS)
    typical = dict.fromkeys(long_axes, 3)

    def rank(self, knobs: Knobs) -> int:
        return 1

    def setting(self, name: str, value: Any) -> Knobs | None:
        return {"taps": 2 if value else None} if name == "weights" else None

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        table = (knobs["rows"], knobs["taps"] or 1)
        shapes: Shapes = {"data": (knobs["outer"], knobs["length"], knobs["inner"])}
        return shapes | {"indices": table} | ({"weights": table} if knobs["taps"] else {}), params

    def cost(self, problem: Problem) -> float:
        return float(math.prod(problem.output.shape) / _ELEMENTS)

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(terms=problem.inputs["indices"].shape[1], is_exact=True)
