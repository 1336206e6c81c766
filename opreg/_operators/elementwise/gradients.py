"""The gradient rules. Each calls only `SpecialFunction`, so any order works."""

from typing import Any

from opreg import GradientContext
from opreg._operators.common.activations import through_activation


def activation_gradient(context: GradientContext) -> dict[str, Any]:
    name = context.problem.params.act_type
    return {"data": through_activation(context, name, context.inputs["data"])}


def special_gradient(context: GradientContext) -> dict[str, Any]:
    problem, x = context.problem, context.inputs["data"]

    def at(function: str, values: Any) -> Any:
        return context.call(problem.operator, values, function=function)

    derivatives = {
        "sigmoid": lambda: at("sigmoid", x) * at("sigmoid", -x),
        "normal_cdf": lambda: at("normal_pdf", x),
        "normal_pdf": lambda: -x * at("normal_pdf", x),
    }
    return {"data": context.grad * derivatives[problem.params.function]()}
