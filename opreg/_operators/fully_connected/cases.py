"""Guides the conformance kit to valid calls of FullyConnected."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.common.layers.cases import DTYPE_KNOB, FINISH_KNOBS, expectations_of_sum
from opreg.cases import (
    HUNDREDS,
    SIZES,
    CaseGuide,
    Expectations,
    Knob,
    Knobs,
    Shapes,
    per_axis,
)

# The most that one case usually has of each.
_PRODUCTS, _ELEMENTS = 500_000, 40_000


class FullyConnectedGuide(CaseGuide):
    edges = (("size", 0), ("num_hidden", 0), ("size", 131), ("num_hidden", 131))

    def __init__(self) -> None:
        self.long_axes = {"size": HUNDREDS, "num_hidden": HUNDREDS}
        self.typical = {"size": 3, "num_hidden": 3}
        self.knobs = {
            "dtype": DTYPE_KNOB,
            "rank": Knob((2, 2, 2, 3, 4, 1)),
            "size": Knob((*SIZES, 130), True),
            "num_hidden": Knob(SIZES),
            "flatten": Knob((True, False)),
            **FINISH_KNOBS,
        }

    def rank(self, knobs: Knobs) -> int:
        return int(knobs["rank"])

    def setting(self, name: str, value: Any) -> Knobs | None:
        if name == "ndim":
            return {"rank": value, "flatten": False} if value > 0 else {}
        return None

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        data, hidden = per_axis(knobs["size"], knobs["rank"]), knobs["num_hidden"]
        split = 1 if knobs["flatten"] else -1
        shapes = {"data": data, "weight": (hidden, math.prod(data[split:]))}
        if not knobs["no_bias"]:
            shapes["bias"] = (hidden,)
        if knobs["residual"]:
            shapes["residual"] = (*data[:split], hidden)
        return shapes, {name: value for name, value in params.items() if name != "no_bias"}

    def cost(self, problem: Problem) -> float:
        products = math.prod(problem.output.shape) * problem.inputs["weight"].shape[1]
        elements = max(math.prod(spec.shape) for spec in (*problem.inputs.values(), problem.output))
        return float(max(products / _PRODUCTS, elements / _ELEMENTS))

    def expectations(self, problem: Problem) -> Expectations:
        return expectations_of_sum(problem, problem.inputs["weight"].shape[1], "data")
