"""The calls of `Elementwise` that the conformance kit tries."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.elementwise.functions import FUNCTIONS
from opreg._operators.elementwise.program import INPUTS, parse, spell
from opreg.cases import SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes, per_axis

_ELEMENTS = 30_000
_PROGRAMS = (
    *(spell([(name, INPUTS[: function.arity])]) for name, function in FUNCTIONS.items()),
    "v0 = mul(x0, 0.5); v1 = erf(v0); v2 = add(v1, x1); v3 = mul(v2, v0)",
    "v0 = less(x1, 0); v1 = where(v0, -inf, x0); v2 = exp(v1); v3 = mul(v2, x2)",
    spell([("add", INPUTS[:2]), *(("sub", (x, f"v{i}")) for i, x in enumerate(INPUTS[2:]))]),
)


class ElementwiseGuide(CaseGuide):
    """On each axis, bit i of the knob `broadcast` gives input i the size 1."""

    def __init__(self) -> None:
        self.knobs = {
            "program": Knob(_PROGRAMS),
            "rank": Knob((1, 0, 2, 2, 3, 3, 4, 5)),
            "size": Knob(SIZES, is_per_axis=True),
            "broadcast": Knob((0, 0, 1, 2, 2, 4, 6, 0b10101010, 0b11001101), is_per_axis=True),
        }
        self.edges = (("size", 0), ("rank", 0), ("size", 5003))

    def rank(self, knobs: Knobs) -> int:
        return max(int(knobs["rank"]), 1)

    def setting(self, name: str, value: Any) -> Knobs | None:
        return {"rank": value} if name == "ndim" else None

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        sizes, bits = (per_axis(knobs[name], knobs["rank"]) for name in ("size", "broadcast"))
        shapes = {
            name: tuple(1 if on >> index & 1 else n for n, on in zip(sizes, bits, strict=True))
            for index, name in enumerate(sorted(parse(knobs["program"]).inputs))
        }
        return shapes, params

    def cost(self, problem: Problem) -> float:
        return float(math.prod(problem.output.shape) / _ELEMENTS)

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(non_finite=[(name, math.nan) for name in problem.inputs])
