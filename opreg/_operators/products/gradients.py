"""The gradient rules of FullyConnected and MatMul."""

import math
from typing import Any

from opreg import GradientContext
from opreg._operators.common.activations import before_fused_activation
from opreg._operators.products.rewrites import ONE_TAP, shapes_in_convolution


def fully_connected_gradient(context: GradientContext) -> dict[str, Any]:
    """Use the convolution's gradients, which need no transposed copy of any array."""
    xp, shapes = context.xp, shapes_in_convolution(context.problem)
    grad = before_fused_activation(context)
    result = xp.reshape(grad, shapes["residual"])

    def transposed(operator: str, wanted: str, other: str) -> Any:
        factor = xp.reshape(context.inputs[other], shapes[other])
        found = context.call(operator, result, factor, **ONE_TAP)
        return xp.reshape(found, context.inputs[wanted].shape)

    rules = {
        "data": lambda: transposed("ConvolutionBackwardData", "data", "weight"),
        "weight": lambda: transposed("ConvolutionBackwardWeight", "weight", "data"),
        "bias": lambda: xp.sum(result, axis=(0, 1)),
        "residual": lambda: grad,
    }
    return {name: rules[name]() for name in context.wrt}


def matmul_gradient(context: GradientContext) -> dict[str, Any]:
    """Each gradient is one product, so it is summed as widely as the output."""
    xp, params, full = context.xp, context.problem.params, context.grad.shape
    rank = len(full)

    def padded(array: Any) -> tuple[int, ...]:
        return (*[1] * (rank - array.ndim), *array.shape)

    def merged(array: Any, axis: int, repeats: list[int]) -> Any:
        """Move some leading axes into one of the last two, which is summed."""
        shape, kept = padded(array), [each for each in range(rank) if each not in repeats]
        order = [*kept[:axis], *repeats, *kept[axis:]]
        sizes = [shape[each] for each in kept]
        sizes[axis] *= math.prod(shape[each] for each in repeats)
        return xp.reshape(xp.transpose(xp.reshape(array, shape), order), tuple(sizes))

    def of(name: str) -> Any:
        own = context.inputs[name]
        repeats = [axis for axis in range(rank - 2) if padded(own)[axis] != full[axis]]
        # Each factor, with its summed axis.
        if name == "a":
            pair = (context.grad, -1), (context.inputs["b"], -2 if params.transpose_b else -1)
        else:
            pair = (context.inputs["a"], -1 if params.transpose_a else -2), (context.grad, -2)
        left, right = pair[::-1] if params[f"transpose_{name}"] else pair
        factors = merged(*left, repeats), merged(*right, repeats)
        turns = {"transpose_a": left[1] == -2, "transpose_b": right[1] == -1}
        return xp.reshape(context.call("MatMul", *factors, **turns), own.shape)

    return {name: of(name) for name in context.wrt}
