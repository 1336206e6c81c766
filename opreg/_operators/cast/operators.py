"""`Cast`: an array's values in another dtype."""

from typing import Any

from opreg import Input, Operator, Param, ParamError, TensorSpec
from opreg._operators.cast.cases import CastGuide
from opreg._operators.cast.reference import cast
from opreg._operators.dtypes import FLOATS, INTEGERS, named_dtype, require_dtype

DTYPES = ("bool", *INTEGERS, *FLOATS)


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    if params["to"] is None:
        raise ParamError(f"to is missing; it is one of {', '.join(DTYPES)}")
    require_dtype(data, DTYPES)
    return TensorSpec(data.shape, params["to"])


CAST = Operator(
    "Cast",
    """Convert each element to another dtype, as NumPy's `astype` does.

    A float is cut toward zero to make an integer, and the result is undefined if that does not fit.

    Examples
    --------
    >>> opreg.nd.Cast([-1.7, 0.2, 2.9], to="int8")
    array([-1,  0,  2], dtype=int8)
    """,
    [Input("data", "An array of any shape.", keeps_dtype=True)],
    [Param("to", named_dtype, "The output's dtype, which must be given.", choices=DTYPES)],
    _infer,
    reference=cast,
    case_guide=lambda _: CastGuide(),
)
