"""Guides the conformance kit to valid poolings, and says how exact their results must be."""

import math
from typing import Any

from opreg import Operator, Problem, TensorSpec, infer
from opreg._operators.common.windows.axes import dilated
from opreg._operators.common.windows.shapes import Parts
from opreg._operators.pooling.geometry import Geometry
from opreg.cases import (
    HUNDREDS,
    SIZES,
    TENS,
    CaseGuide,
    Expectations,
    Knob,
    Knobs,
    Shapes,
    per_axis,
)

_DTYPES = ("float32", "float32", "float64", "float16", "bfloat16", "complex64", "int64", "uint8")
# The most that one case usually has of each. The reference takes a step for each pixel.
_PIXELS, _ELEMENTS = 150, 40_000


class PoolingGuide(CaseGuide):
    """Draws the sizes of one pooling, and derives the shapes of the operator's inputs from them."""

    edges = (("batch", 0), ("channels", 0), ("size", 67), ("channels", 67))

    def __init__(self, operator: Operator) -> None:
        self._inputs = [declared.name for declared in operator.inputs]
        self.long_axes = {"batch": TENS, "channels": HUNDREDS, "size": HUNDREDS}
        self.typical = {"rank": 2, "size": 3, "kernel": 2, "batch": 2, "channels": 2}
        self.knobs = {
            "dtype": Knob(_DTYPES),
            "rank": Knob((1, 1, 2, 2, 2, 3)),
            "batch": Knob((1, 2, 3)),
            "channels": Knob((1, 2, 3, 5, 8, 16, 17, 33, 64, 67)),
            "size": Knob((*SIZES, 130), True),
            "kernel": Knob((1, 2, 2, 3, 3, 3, 4, 5, 7), True),
            "pool_type": Knob(("max", "avg", "sum")),
            "stride": Knob((1, 2, 2, 3, 5), True),
            "dilate": Knob((1, 1, 2, 3), True),
            "pad": Knob((0, 1, 1, 2, -1, (0, 1), (2, 0), (-1, 2), "same", "same_lower"), True),
            "global_pool": Knob((False, False, False, True)),
            "pooling_convention": Knob(("valid", "full")),
            "count_include_pad": Knob((True, False)),
            "layout": Knob(("channels_first", "channels_last")),
        }

    def rank(self, knobs: Knobs) -> int:
        return int(knobs["rank"])

    def setting(self, name: str, value: Any) -> Knobs | None:
        if name == "ndim":
            return {"rank": value - 2}
        if name in ("kernel", "stride", "dilate", "pad") and isinstance(value, tuple):
            return {name: value, "rank": len(value)}
        return None

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        rank = knobs["rank"]
        params = {
            name: per_axis(value, rank) if isinstance(value, tuple) else value
            for name, value in params.items()
        }
        size = per_axis(knobs["size"], rank)
        if knobs["pad"] == 0 and not knobs["global_pool"]:  # make room for one window
            spans = map(dilated, per_axis(knobs["kernel"], rank), per_axis(knobs["dilate"], rank))
            size = tuple(map(max, size, spans))
        data = TensorSpec(Parts(knobs["batch"], knobs["channels"], size).shape(knobs["layout"]))
        pooled = infer("Pooling", data, **params).output
        return {name: (pooled if name == "grad" else data).shape for name in self._inputs}, params

    def cost(self, problem: Problem) -> float:
        pixels = math.prod(Geometry.of(problem).result)
        return float(max(pixels / _PIXELS, math.prod(problem.inputs["data"].shape) / _ELEMENTS))

    def expectations(self, problem: Problem) -> Expectations:
        pool_type, values = problem.params.pool_type, (math.nan, math.inf, -math.inf)
        return Expectations(
            terms=math.prod(problem.params.kernel) if pool_type == "sum" else 1,
            is_exact=pool_type != "avg",
            non_finite=[(name, value) for name in self._inputs for value in values],
        )
