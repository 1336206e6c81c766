"""What an operator's gradient rule is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from opreg._problem import Problem


@dataclass(frozen=True, kw_only=True, slots=True)
class GradientContext:
    """The argument of an operator's `gradient` rule.

    A rule returns a dict with an array of the input's shape for each name in `wrt`, or None for a
    gradient that is zero. It is the plain transpose of the operator's derivative: it conjugates
    nothing and casts nothing, as `backward` does both around it.

        def affine_gradient(context):  # of data * gain, with one gain per column
            grad, data, gain = context.grad, context.inputs["data"], context.inputs["gain"]
            rules = {
                "data": lambda: context.call("Affine", grad, gain),
                "gain": lambda: context.xp.sum(grad * data, axis=0),
            }
            return {name: rules[name]() for name in context.wrt}

    The arrays need not be NumPy's, so that one rule also serves lazy arrays, and can itself be
    differentiated. Use `call`, `xp`, the arithmetic and comparison operators, slices, `.shape`,
    `.ndim` and `.dtype`. Do not write to an array, convert it, or branch on its values.

    Attributes:
        problem: The forward call, with its shapes and normalised parameters.
        grad: The gradient of the output, which has the output's shape. For several outputs it is
            a tuple.
        inputs: The arrays that were passed, by name, in the declared order.
        wrt: The names of the inputs whose gradients are wanted. There is at least one.
        call: `call(operator, *inputs, **params)` runs an operator on such arrays, as `invoke` does.
            If the forced backend cannot run one that is declared as a `helper`, another does.
        xp: NumPy's functions for such arrays. Every namespace has `sum(array, axis, keepdims=)`,
            `reshape`, `transpose`, `where` and `concatenate`.
    """

    problem: Problem
    grad: Any
    inputs: Mapping[str, Any]
    wrt: tuple[str, ...]
    call: Callable[..., Any]
    xp: Any
