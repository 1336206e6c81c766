"""The conformance kit's calls of the operators that work element by element."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.common.activation_table import ACT_TYPES
from opreg._operators.common.activations import SLOPE_KNOB, SPECIAL_FUNCTIONS
from opreg._operators.common.cases import ShapeGuide
from opreg._operators.common.dtypes import FLOATS
from opreg._operators.elementwise.functions import FUNCTIONS
from opreg._operators.elementwise.inference import SPECIAL_DTYPES
from opreg._operators.elementwise.program import INPUTS, parse, spell
from opreg.cases import Expectations, Knob, Knobs, Shapes, per_axis

_PROGRAMS = (
    *(spell([(name, INPUTS[: function.arity])]) for name, function in FUNCTIONS.items()),
    "v0 = mul(x0, 0.5); v1 = erf(v0); v2 = add(v1, x1); v3 = mul(v2, v0)",
    "v0 = less(x1, 0); v1 = where(v0, -inf, x0); v2 = exp(v1); v3 = mul(v2, x2)",
    spell([("add", INPUTS[:2]), *(("sub", (x, f"v{i}")) for i, x in enumerate(INPUTS[2:]))]),
)


class ActivationGuide(ShapeGuide):
    knobs = ShapeGuide.knobs | {
        "dtype": Knob(("float32", *FLOATS, "int64", "int8")),
        "act_type": Knob(tuple(ACT_TYPES)),
        "slope": SLOPE_KNOB,
    }


class SpecialGuide(ShapeGuide):
    knobs = ShapeGuide.knobs | {"dtype": Knob(SPECIAL_DTYPES), "function": Knob(SPECIAL_FUNCTIONS)}


class ElementwiseGuide(ShapeGuide):
    """On each axis, bit i of the knob `broadcast` gives input i the size 1."""

    edges = (("size", 0), ("ndim", 0), ("size", 5003))
    knobs = ShapeGuide.knobs | {
        "program": Knob(_PROGRAMS),
        "ndim": Knob((1, 0, 2, 2, 3, 3, 4, 5)),
        "broadcast": Knob((0, 0, 1, 2, 2, 4, 6, 0b10101010, 0b11001101), is_per_axis=True),
    }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        sizes, bits = (per_axis(knobs[name], knobs["ndim"]) for name in ("size", "broadcast"))
        shapes = {
            name: tuple(1 if on >> index & 1 else n for n, on in zip(sizes, bits, strict=True))
            for index, name in enumerate(sorted(parse(knobs["program"]).inputs))
        }
        return shapes, params

    def expectations(self, problem: Problem) -> Expectations:
        return Expectations(non_finite=[(name, math.nan) for name in problem.inputs])


class CastGuide(ShapeGuide):
    knobs = ShapeGuide.knobs | {
        "dtype": Knob(("float32", "float64", "float16", "bool", "int64", "uint8")),
        "to": Knob((*FLOATS, "bool", "int32")),
    }

    def expectations(self, problem: Problem) -> Expectations:
        odd_value = math.nan if problem.inputs["data"].dtype.name in FLOATS else 0
        return Expectations(is_exact=True, non_finite=[("data", odd_value)])
