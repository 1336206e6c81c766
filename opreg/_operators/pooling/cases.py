"""Guides the conformance kit to valid poolings, and says how exact their results must be."""

import math
from typing import Any

from opreg import Problem, infer
from opreg._operators.common.cases import ELEMENTS, WindowGuide, at_rank, fitting_a_window
from opreg._operators.common.windows import laid_out
from opreg._operators.pooling.geometry import Geometry
from opreg.cases import HUNDREDS, SIZES, TENS, Expectations, Knob, Knobs, Shapes, per_axis

_DTYPES = ("float32", "float32", "float64", "float16", "bfloat16", "complex64", "int64", "uint8")
_PIXELS = 150  # the most that one case usually has, as the reference takes a step for each


class PoolingGuide(WindowGuide):
    """Draws the sizes of one pooling, and derives the shapes of the operator's inputs from them."""

    edges = (("batch", 0), ("channels", 0), ("size", 67), ("channels", 67))
    long_axes = {"batch": TENS, "channels": HUNDREDS, "size": HUNDREDS}
    typical = {"rank": 2, "size": 3, "kernel": 2, "batch": 2, "channels": 2}
    knobs = {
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

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        params, size = at_rank(params, knobs["rank"]), per_axis(knobs["size"], knobs["rank"])
        if knobs["pad"] == 0 and not knobs["global_pool"]:
            size = fitting_a_window(knobs)
        data = laid_out(knobs["layout"] == "channels_last", knobs["batch"], knobs["channels"], size)
        pooled = infer("Pooling", data, **params).output.shape
        return {x.name: pooled if x.name == "grad" else data for x in self.operator.inputs}, params

    def cost(self, problem: Problem) -> float:
        pixels = math.prod(Geometry.of(problem).result)
        return float(max(pixels / _PIXELS, math.prod(problem.inputs["data"].shape) / ELEMENTS))

    def expectations(self, problem: Problem) -> Expectations:
        pool_type, values = problem.params.pool_type, (math.nan, math.inf, -math.inf)
        return Expectations(
            terms=math.prod(problem.params.kernel) if pool_type == "sum" else 1,
            is_exact=pool_type != "avg",
            non_finite=[(name, value) for name in problem.inputs for value in values],
        )
