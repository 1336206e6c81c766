"""`Cast`: an array's values in another dtype."""

import math
from typing import Any

import numpy as np

from opreg import Input, Operator, Param, ParamError, Problem, TensorSpec
from opreg._operators.activation.cases import ShapeGuide
from opreg._operators.dtypes import FLOATS, INTEGERS, require_dtype
from opreg.cases import Expectations, Knob
from opreg.extend import Array, as_dtype

DTYPES = ("bool", *INTEGERS, *FLOATS)


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    if params["to"] is None:
        raise ParamError(f"to is missing; it is one of {', '.join(DTYPES)}")
    require_dtype(data, DTYPES)
    return TensorSpec(data.shape, params["to"])


def _reference(data: Array, *, to: str) -> Array:
    dtype = as_dtype(to)
    if dtype.kind == "b":
        return np.asarray(data != 0)
    return np.asarray(np.trunc(data) if dtype.kind in "iu" else data).astype(dtype)


class _Guide(ShapeGuide):
    def expectations(self, problem: Problem) -> Expectations:
        odd_value = math.nan if problem.inputs["data"].dtype.name in FLOATS else 0
        return Expectations(is_exact=True, non_finite=[("data", odd_value)])


_KNOBS = {
    "dtype": Knob(("float32", "float64", "float16", "bool", "int64", "uint8")),
    "to": Knob((*FLOATS, "bool", "int32")),
}

CAST = Operator(
    "Cast",
    """Converts each element to another dtype, as NumPy's `astype` does.

    A float is cut toward zero to make an integer, and the result is undefined if that does not fit.
    """,
    [Input("data", "An array of any shape.", keeps_dtype=True)],
    [Param("to", str, "The output's dtype, which must be given.", choices=DTYPES)],
    _infer,
    reference=_reference,
    case_guide=lambda _: _Guide(_KNOBS),
)
