"""The gradient rules. Each calls operators that have rules too, so any order works.

Near any data without ties, a pooling is linear. So the rules of the two helpers are each other,
and their gradient with respect to the data is zero.
"""

from typing import Any

from opreg import GradientContext


def _run(context: GradientContext, operator: str, *arrays: Any) -> Any:
    return context.call(operator, *arrays, **context.problem.params)


def pooling_gradient(context: GradientContext) -> dict[str, Any]:
    return {"data": _run(context, "PoolingBackward", context.grad, context.inputs["data"])}


def backward_gradient(context: GradientContext) -> dict[str, Any]:
    if "grad" not in context.wrt:
        return {"data": None}
    if context.problem.params.pool_type == "max":
        pooled = _run(context, "PoolingTangent", context.grad, context.inputs["data"])
    else:
        pooled = _run(context, "Pooling", context.grad)
    if context.problem.params.pool_type == "avg":
        # A window that counts nothing averages to NaN, but its gradient reaches no data.
        blank = _run(context, "Pooling", context.xp.zeros_like(context.grad))
        pooled = context.xp.where(blank != 0, 0, pooled)
    return {"grad": pooled, "data": None}


def tangent_gradient(context: GradientContext) -> dict[str, Any]:
    if "tangent" not in context.wrt:
        return {"data": None}
    return {"tangent": pooling_gradient(context)["data"], "data": None}
