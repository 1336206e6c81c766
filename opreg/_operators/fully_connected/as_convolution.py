"""States FullyConnected, and its gradients, as a channels-last convolution with one tap.

The rows are the pixels of one image, the features its channels, and the hidden units the filters.
Every array keeps its order in memory, so none is copied.
"""

import math
from typing import Any

import opreg
from opreg import GradientContext, Op, Problem, Rewrite, TensorSpec
from opreg._operators.activation.gradients import before_fused_activation
from opreg.extend import Array, Composite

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


class _Reshaped(Composite):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self._op, self._shapes, self._output = op, _shapes(outer), inner.output.shape
        self._fresh = [
            (place, shape)
            for place, (name, shape) in enumerate(self._shapes.items())
            if name in outer.inputs and name not in outer.constants
        ]
        self.workspace, self.nbytes, self.packing = op.workspace, op.nbytes, op.packing
        self.casts_inputs = op.casts_inputs

    def pack(self, name: str, array: Array) -> Any:
        return self._op.pack(name, array.reshape(self._shapes[name]))

    def steps(self, memory: Array, out: Array, *inputs: Any) -> list[tuple[Op, list[Any]]]:
        arrays = [*inputs]
        for place, shape in self._fresh:
            arrays[place] = arrays[place].reshape(shape)
        return [(self._op, [out.reshape(self._output), *arrays])]


AS_CONVOLUTION = Rewrite(
    "state as a convolution", _restate, _Reshaped, lossless=True, target="Convolution"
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
