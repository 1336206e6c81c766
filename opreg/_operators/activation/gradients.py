"""Carries a gradient back through an activation, on any library's arrays."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from opreg import GradientContext
from opreg._operators.activation.special import FUNCTIONS, SPECIAL_FUNCTION
from opreg._operators.activation.table import ACT_TYPES


def through_activation(context: GradientContext, name: str, x: Any) -> Any:
    """Return the gradient of `x`, given that the output is the activation `name` of it."""
    activation = ACT_TYPES[name]
    if activation.bounds is None and x.dtype.itemsize < 4:
        x = x * np.float32(1)  # the one way to widen that every library's arrays have
    call = partial(context.call, SPECIAL_FUNCTION.name)
    special = {function: partial(call, function=function) for function in FUNCTIONS}
    xp = SimpleNamespace(where=context.xp.where, **special)
    return activation.gradient(xp, x, context.grad, context.problem.params.slope)


def before_fused_activation(context: GradientContext) -> Any:
    """Return the gradient of what a layer's `activation` is applied to, which is computed again."""
    problem = context.problem
    name = problem.params.get("activation")
    if name is None:
        return context.grad
    params = {**problem.params, "activation": None}
    return through_activation(
        context, name, context.call(problem.operator, **context.inputs, **params)
    )
