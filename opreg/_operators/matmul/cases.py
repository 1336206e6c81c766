"""Guides the conformance kit to valid calls of MatMul."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.common.layers.cases import DTYPE_KNOB
from opreg._operators.matmul.as_convolution import turned
from opreg.cases import HUNDREDS, SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes, per_axis

_PRODUCTS = 500_000  # the most that one case usually has
_SIDES = ("rows", "depth", "columns")


class MatMulGuide(CaseGuide):
    edges = tuple((name, 0) for name in (*_SIDES, "batch"))
    long_axes = dict.fromkeys(_SIDES, HUNDREDS)
    typical = dict.fromkeys(_SIDES, 3)

    def __init__(self) -> None:
        self.knobs = {
            "dtype": DTYPE_KNOB,
            "ndim": Knob((2, 3, 3, 4, 5)),
            "batch": Knob((1, 2, 3), True),
            "broadcast": Knob((None, None, "a", "b"), True),  # which input has size 1 there
            "shorter": Knob((None, None, "a", "b")),  # which lacks the first axis
            **dict.fromkeys(_SIDES, Knob(SIZES)),
            **dict.fromkeys(("transpose_a", "transpose_b"), Knob((False, True))),
        }

    def rank(self, knobs: Knobs) -> int:
        return max(int(knobs["ndim"]) - 2, 1)

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        batch, broadcast = (per_axis(knobs[n], knobs["ndim"] - 2) for n in ("batch", "broadcast"))
        shapes = {}
        for name, sides in (("a", _SIDES[:2]), ("b", _SIDES[1:])):
            own = [1 if who == name else size for size, who in zip(batch, broadcast, strict=True)]
            shape = (*own[knobs["shorter"] == name :], *(knobs[side] for side in sides))
            shapes[name] = turned(shape, knobs[f"transpose_{name}"])
        return shapes, params

    def cost(self, problem: Problem) -> float:
        return math.prod(problem.output.shape) * self.expectations(problem).terms / _PRODUCTS

    def expectations(self, problem: Problem) -> Expectations:
        depth = turned(problem.inputs["a"].shape, problem.params.transpose_a)[-1]
        spoilt = [(name, value) for name in "ab" for value in (math.nan, math.inf)]
        return Expectations(terms=depth, is_exact=True, non_finite=spoilt)
