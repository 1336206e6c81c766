"""The declaration of `LRN`: all that is said once, for every backend."""

from typing import Any

import numpy as np

import opreg
from opreg import Input, Param, TensorSpec
from opreg_lrn._reference import lrn

DTYPES = ("float16", "float32", "float64")

DATA = Input("data", "The values: (batch, channels, *spatial), with any number of spatial axes.")
PARAMS = [
    Param("nsize", int, "The channels in a window. It is needed, and must be odd.", minimum=1),
    Param("alpha", float, "Scales the window's mean square.", default=1e-4, minimum=0),
    Param("beta", float, "The power of the divisor.", default=0.75),
    Param("knorm", float, "Is added to the scaled mean square.", default=2.0, minimum=0),
]


def infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    """Check all that is known. A shape or a dtype that is not known yet is None."""
    data = inputs["data"]
    if params["nsize"] is None or params["nsize"] % 2 == 0:
        raise opreg.ParamError(f"nsize must be an odd number, got {params['nsize']}")
    if data.dtype is not None and data.dtype.name not in DTYPES:
        raise opreg.DTypeError(f"data has dtype {data.dtype}, but must be {', '.join(DTYPES)}")
    if data.shape is not None and len(data.shape) < 2:
        raise opreg.ShapeError(f"data needs a batch and channels, got shape {data.shape}")
    return data


def infer_backward(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    grad, output = inputs["grad"], infer(inputs, params)
    if grad.shape != output.shape:
        raise opreg.ShapeError(f"grad has shape {grad.shape}, but the output has {output.shape}")
    return TensorSpec(output.shape, np.result_type(grad.dtype, output.dtype))


def gradient(context: opreg.GradientContext) -> dict[str, Any]:
    """State the gradient as an operator, so that it is dispatched like any other call."""
    grad, data, params = context.grad, context.inputs["data"], context.problem.params
    return {"data": context.call("_LRNBackward", grad, data, **params)}


LRN = opreg.Operator(
    "LRN",
    """Divide each value by a measure of its neighbours along the channels.

        out[n, c] = data[n, c] / (knorm + alpha / nsize * sum of data[n, k] ** 2) ** beta

    The sum is over the `nsize` channels k that are centred on c, as far as they exist. float16 is
    computed in float32.
    """,
    [DATA],
    PARAMS,
    infer,
    gradient=gradient,
    reference=lrn,
)

# The underscore makes it a helper, which is not listed.
LRN_BACKWARD = opreg.Operator(
    "_LRNBackward",
    "Carry the gradient of LRN's output back to its data.",
    [Input("grad", "The gradient of the output."), DATA],
    PARAMS,
    infer_backward,
)
