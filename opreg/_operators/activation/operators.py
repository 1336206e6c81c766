"""The declaration of the operator `Activation`."""

from typing import Any

from opreg import GradientContext, Input, Operator, ParamError, TensorSpec
from opreg._operators.activation import reference
from opreg._operators.activation.cases import ShapeGuide
from opreg._operators.activation.gradients import through_activation
from opreg._operators.activation.params import ACT_TYPE, SLOPE, SLOPE_KNOB, settle_activation
from opreg._operators.activation.table import ACT_TYPES
from opreg._operators.dtypes import FLOATS, INTEGERS, require_dtype
from opreg.cases import Knob
from opreg.chunking import follow_data

_KNOBS = {
    "dtype": Knob(("float32", *FLOATS, "int64", "int8")),
    "act_type": Knob(tuple(ACT_TYPES)),
    "slope": SLOPE_KNOB,
}


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    if params["act_type"] is None:
        raise ParamError(f"act_type is missing; it is one of {', '.join(ACT_TYPES)}")
    settle_activation(params["act_type"], params, data.dtype)
    require_dtype(data, (*FLOATS, *INTEGERS))
    return data


def _gradient(context: GradientContext) -> dict[str, Any]:
    name = context.problem.params.act_type
    return {"data": through_activation(context, name, context.inputs["data"])}


ACTIVATION_OPERATOR = Operator(
    "Activation",
    """Apply an activation function to each element of an array.

    The output has the data's shape and dtype. In float32, each value is within 2e-6 of the true
    one, relative to max(1, abs(value)), and an infinite input gives the function's limit. float16
    and bfloat16 are computed in float32. Right after a convolution or `FullyConnected`, that
    operator's own `activation` parameter is faster, as it saves a pass over the array.

    Examples
    --------
    >>> opreg.nd.Activation([-2.0, 0.0, 3.0], act_type="leaky_relu", slope=0.25)
    array([-0.5,  0. ,  3. ])
    """,
    [Input("data", "An array of any shape.")],
    [ACT_TYPE, SLOPE],
    _infer,
    gradient=_gradient,
    reference=reference.activation,
    case_guide=lambda _: ShapeGuide(_KNOBS),
    chunking=follow_data,
)
