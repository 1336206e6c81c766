"""The conformance kit's calls of the operators that work element by element."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.common.activation_table import ACT_TYPES
from opreg._operators.common.activations import SLOPE_KNOB, SPECIAL_FUNCTIONS
from opreg._operators.common.cases import ShapeGuide
from opreg._operators.common.dtypes import FLOATS
from opreg._operators.elementwise.functions import FUNCTIONS, ON_FLOATS, ON_INTEGERS
from opreg._operators.elementwise.inference import SPECIAL_DTYPES
from opreg._operators.elementwise.program import INPUTS, parse, spell
from opreg.cases import Expectations, Knob, Knobs, Shapes, per_axis


def _call_of(function: str) -> str:
    return spell([(function, INPUTS[: FUNCTIONS[function].arity])])


_INTEGER_PROGRAMS = (*map(_call_of, ON_INTEGERS), "v0 = less(x1, -2); v1 = where(v0, 7, x0)")
_PROGRAMS = (
    *map(_call_of, ON_FLOATS),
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
        "dtype": Knob(("float32", "float32", "float64", "float16", "int64")),
        "program": Knob(_PROGRAMS),
        "on_integers": Knob(_INTEGER_PROGRAMS),
        "ndim": Knob((1, 0, 2, 2, 3, 3, 4, 5)),
        "broadcast": Knob((0, 0, 1, 2, 2, 4, 6, 0b10101010, 0b11001101), is_per_axis=True),
    }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        sizes, bits = (per_axis(knobs[name], knobs["ndim"]) for name in ("size", "broadcast"))
        program = knobs["on_integers" if knobs["dtype"] == "int64" else "program"]
        shapes = {
            name: tuple(1 if on >> index & 1 else n for n, on in zip(sizes, bits, strict=True))
            for index, name in enumerate(sorted(parse(program).inputs))
        }
        return shapes, params | {"program": program}

    def expectations(self, problem: Problem) -> Expectations:
        floats = (name for name, spec in problem.inputs.items() if spec.dtype.name in FLOATS)
        return Expectations(non_finite=[(name, math.nan) for name in floats])


class CastGuide(ShapeGuide):
    knobs = ShapeGuide.knobs | {
        "dtype": Knob(("float32", "float64", "float16", "bool", "int64", "int16", "uint8")),
        "to": Knob((*FLOATS, "bool", "int32", "int64")),
    }

    def expectations(self, problem: Problem) -> Expectations:
        odd_value = math.nan if problem.inputs["data"].dtype.name in FLOATS else 0
        return Expectations(is_exact=True, non_finite=[("data", odd_value)])
