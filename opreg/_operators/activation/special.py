"""`SpecialFunction`. Its functions' derivatives need no further one, so any order works."""

from typing import Any

from opreg import GradientContext, Input, Operator, Param, ParamError, TensorSpec
from opreg._operators.activation import reference
from opreg._operators.activation.cases import ShapeGuide
from opreg._operators.dtypes import require_dtype
from opreg.cases import Knob
from opreg.chunking import follow_data

FUNCTIONS = ("sigmoid", "normal_cdf", "normal_pdf")
_DTYPES = ("float32", "float64")


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    if params["function"] is None:
        raise ParamError(f"function is missing; it is one of {', '.join(FUNCTIONS)}")
    require_dtype(data, _DTYPES)
    return data


def _gradient(context: GradientContext) -> dict[str, Any]:
    problem, x = context.problem, context.inputs["data"]

    def at(function: str, values: Any) -> Any:
        return context.call(problem.operator, values, function=function)

    derivatives = {
        "sigmoid": lambda: at("sigmoid", x) * at("sigmoid", -x),
        "normal_cdf": lambda: at("normal_pdf", x),
        "normal_pdf": lambda: -x * at("normal_pdf", x),
    }
    return {"data": context.grad * derivatives[problem.params.function]()}


SPECIAL_FUNCTION = Operator(
    "SpecialFunction",
    """Apply the sigmoid, or the standard normal distribution or its density, to each element.

    The activations' gradient rules call it, so that they work on any library's arrays. Unlike
    `Activation`, it keeps the digits of a tiny result.

    Examples
    --------
    >>> opreg.nd.SpecialFunction([-np.inf, 0.0, 1.0], function="normal_cdf").round(3)
    array([0.   , 0.5  , 0.841])
    """,
    [Input("data", "An array of any shape.")],
    [Param("function", str, "The function, which must be given.", choices=FUNCTIONS)],
    _infer,
    gradient=_gradient,
    reference=reference.special_function,
    helper=True,
    case_guide=lambda _: ShapeGuide({"dtype": Knob(_DTYPES), "function": Knob(FUNCTIONS)}),
    chunking=follow_data,
)
