"""What the conformance kit draws alike for several families."""

import math
from collections.abc import Sequence
from typing import Any

from opreg import Problem
from opreg._operators.common.activations import ACTIVATION_KNOB, SLOPE_KNOB, is_exact
from opreg._operators.common.windows import dilated
from opreg.cases import SIZES, CaseGuide, Expectations, Knob, Knobs, Shapes, per_axis

PRODUCTS, ELEMENTS = 500_000, 40_000  # the most that one case usually has of each

DTYPES = ("float32", "float64", "float16")
DTYPE_KNOB = Knob(
    ("float32", "float32", "float64", "float16", "bfloat16", "complex64", "complex128", "int64")
)
FINISH_KNOBS = {
    "activation": ACTIVATION_KNOB,
    "slope": SLOPE_KNOB,
    "no_bias": Knob((True, False, False)),
    "residual": Knob((False, False, True)),
}


class ShapeGuide(CaseGuide):
    """Draws a shape. A subclass adds the knobs for the dtype and the parameters."""

    knobs = {"ndim": Knob((1, 2, 2, 3, 4, 0)), "size": Knob(SIZES, True)}
    edges: Sequence[tuple[str, Any]] = (("ndim", 0), ("size", 0), ("size", 131))

    def rank(self, knobs: Knobs) -> int:
        return max(int(knobs["ndim"]), 1)

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        return {"data": per_axis(knobs["size"], knobs["ndim"])}, params

    def cost(self, problem: Problem) -> float:
        specs = (problem.output, *problem.inputs.values())
        return float(max(math.prod(spec.shape) for spec in specs) / ELEMENTS)

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(non_finite=[("data", x) for x in (math.nan, math.inf, -math.inf)])


class AxisGuide(ShapeGuide):
    """Draws axes that are short and long, contiguous and strided."""

    knobs = {
        "ndim": Knob((1, 2, 2, 3, 3, 4, 4, 5)),
        "size": Knob((*SIZES, 130, 1100), True),
        "dtype": Knob(DTYPES),
    }
    edges: Sequence[tuple[str, Any]] = (("size", 0), ("size", (3, 0)), ("size", (0, 3)))
    typical = {"ndim": 3, "size": 3}


class WindowGuide(CaseGuide):
    """Has the knob `rank`: the number of spatial axes."""

    def setting(self, name: str, value: Any) -> Knobs | None:
        if name == "ndim":
            return {"rank": value - 2}
        if name in ("kernel", "stride", "dilate", "pad") and isinstance(value, tuple):
            return {name: value, "rank": len(value)}
        return None


def at_rank(params: dict[str, Any], rank: int) -> dict[str, Any]:
    return {name: per_axis(v, rank) if isinstance(v, tuple) else v for name, v in params.items()}


def fitting_a_window(knobs: Knobs) -> tuple[int, ...]:
    """Return the knob `size`, enlarged where one window would not fit."""
    size, kernel, dilate = (per_axis(knobs[n], knobs["rank"]) for n in ("size", "kernel", "dilate"))
    return tuple(map(max, size, map(dilated, kernel, dilate)))


def expectations_of_sum(problem: Problem, terms: int, data: str) -> Expectations:
    """Describe outputs that each sum `terms` products, of the input named `data` and another."""
    activation = problem.params.get("activation")
    # A kernel may give NaN where the sum is Inf, and an activation makes only the Inf finite.
    values = (math.nan,) if activation else (math.nan, math.inf)
    spoilt = [name for name in (data, "residual") if name in problem.inputs]
    return Expectations(
        terms=terms,
        is_exact=is_exact(activation),
        without_activation={"activation": None} if activation else {},
        non_finite=[(name, value) for name in spoilt for value in values],
        factors=(data, "weight") if "weight" in problem.inputs else None,
    )
