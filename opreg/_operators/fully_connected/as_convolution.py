"""States FullyConnected, and its gradients, as a channels-last convolution with one tap.

The rows are the pixels of one image, the features its channels, and the hidden units the filters.
Every array keeps its order in memory, so none is copied.
"""

import math
from typing import Any

import opreg
from opreg import GradientContext, Problem, Rewrite, TensorSpec
from opreg._operators.activation.gradients import before_fused_activation
from opreg.extend import Reshaped

_ONE_TAP: dict[str, Any] = {"kernel": 1, "layout": "channels_last"}


def _shapes(problem: Problem) -> dict[str, tuple[int, ...]]:
    """Return the shape that each input has in the convolution. The output has the residual's."""
    hidden, features = problem.inputs["weight"].shape
    rows = math.prod(problem.output.shape[:-1])
    image = (1, rows) if rows else (0, 1)  # a batch may be empty, but an image may not
    return {
        "data": (*image, features),
        "weight": (hidden, 1, features),
        "bias": (hidden,),
        "residual": (*image, hidden),
    }


def _restate(problem: Problem) -> Problem:
    shapes = _shapes(problem)
    inputs = {name: TensorSpec(shapes[name], spec.dtype) for name, spec in problem.inputs.items()}
    return opreg.restate(problem, operator="Convolution", inputs=inputs, params=_ONE_TAP)


AS_CONVOLUTION = Rewrite(
    "state as a convolution", _restate, Reshaped, lossless=True, target="Convolution"
)


def gradient(context: GradientContext) -> dict[str, Any]:
    """Use the convolution's gradients, which need no transposed copy of any array."""
    xp, shapes, grad = context.xp, _shapes(context.problem), before_fused_activation(context)
    result = xp.reshape(grad, shapes["residual"])

    def transposed(operator: str, wanted: str, other: str) -> Any:
        factor = xp.reshape(context.inputs[other], shapes[other])
        found = context.call(operator, result, factor, **_ONE_TAP)
        return xp.reshape(found, context.inputs[wanted].shape)

    rules = {
        "data": lambda: transposed("ConvolutionBackwardData", "data", "weight"),
        "weight": lambda: transposed("ConvolutionBackwardWeight", "weight", "data"),
        "bias": lambda: xp.sum(result, axis=(0, 1)),
        "residual": lambda: grad,
    }
    return {name: rules[name]() for name in context.wrt}
