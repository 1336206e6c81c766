"""The one definition of each activation."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

DEFAULT_SLOPE = 0.01

# Beyond this, a sigmoid or a normal distribution's tail is exactly 0 or 1, even in float64.
# Clipping x to it changes no result, and keeps an infinite x from being multiplied by that 0.
_FAR = 1000.0
# gelu_tanh's 0.5 * (1 + tanh(u)) is sigmoid(2 * u), and 2 * u = x * (_LINEAR + _CUBIC * x * x).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@dataclass(frozen=True, kw_only=True, slots=True)
class Activation:
    """A function that is applied to each element of a result.

        relu6 = ACTIVATIONS["relu6"]
        relu6.formula(numpy, numpy.array([-1.0, 2.0, 7.0]), None)  # [0, 2, 6]

    Attributes:
        name: The value of the `activation` parameter that selects it.
        definition: Its value at x, in one line for the docs.
        formula: `formula(xp, x, slope)` computes it. So that a compiler can run it on vectors of
            its own, it uses only `+ - * /`, unary minus, `abs`, comparisons with floats, and these
            functions of `xp`: `where`, `sigmoid`, `tanh`, `erf`, `exp`, `log1p`, and
            `clip(x, low, high)`, in which a bound may be None and NaN stays NaN. `slope` is the
            problem's parameter of that name, which only leaky_relu reads.
        gradient: `gradient(xp, x, grad, slope)` returns `grad` times the derivative at `x`, the
            activation's input. Here `xp` has `where`, `sigmoid`, `normal_cdf` and `normal_pdf`.
        bounds: `(low, high)` if all it does is clip to that range, and otherwise None. Such an
            activation is exact on integers too. `high` is None if there is no upper bound.
    """

    name: str
    definition: str
    formula: Callable[[Any, Any, Any], Any]
    gradient: Callable[[Any, Any, Any, Any], Any]
    bounds: tuple[int, int | None] | None = None


def _clipping(name: str, definition: str, low: int, high: int | None) -> Activation:
    """Define an activation that clips to a range. Its derivative is 0 at and beyond the bounds."""

    def formula(xp: Any, x: Any, slope: Any) -> Any:
        return xp.clip(x, float(low), None if high is None else float(high))

    def gradient(xp: Any, x: Any, grad: Any, slope: Any) -> Any:
        return xp.where(x <= low if high is None else (x <= low) | (x >= high), 0, grad)

    return Activation(
        name=name, definition=definition, formula=formula, gradient=gradient, bounds=(low, high)
    )


def _not_far(xp: Any, x: Any) -> Any:
    """Clip x for a gradient, whose namespace has no `clip`."""
    return xp.where(x < -_FAR, -_FAR, xp.where(x > _FAR, _FAR, x))


def _sigmoid_derivative(xp: Any, x: Any) -> Any:
    return xp.sigmoid(x) * xp.sigmoid(-x)


def _silu(xp: Any, x: Any, slope: Any) -> Any:
    return xp.clip(x, -_FAR, None) * xp.sigmoid(x)


def _silu_gradient(xp: Any, x: Any, grad: Any, slope: Any) -> Any:
    x = _not_far(xp, x)
    return grad * (xp.sigmoid(x) * (1 + x * xp.sigmoid(-x)))


def _gelu(xp: Any, x: Any, slope: Any) -> Any:
    return xp.clip(x, -_FAR, None) * (xp.erf(x * math.sqrt(0.5)) * 0.5 + 0.5)


def _gelu_gradient(xp: Any, x: Any, grad: Any, slope: Any) -> Any:
    x = _not_far(xp, x)
    return grad * (xp.normal_cdf(x) + x * xp.normal_pdf(x))


def _gelu_tanh(xp: Any, x: Any, slope: Any) -> Any:
    x = xp.clip(x, -_FAR, None)
    return x * xp.sigmoid(x * (x * x * _CUBIC + _LINEAR))


def _gelu_tanh_gradient(xp: Any, x: Any, grad: Any, slope: Any) -> Any:
    x = _not_far(xp, x)
    square = x * x
    inner, inner_derivative = x * (square * _CUBIC + _LINEAR), square * (3 * _CUBIC) + _LINEAR
    return grad * (xp.sigmoid(inner) * (1 + x * inner_derivative * xp.sigmoid(-inner)))


def _hardsigmoid(xp: Any, x: Any, slope: Any) -> Any:
    return xp.clip(x * (1 / 6) + 0.5, 0.0, 1.0)


def _hardswish_gradient(xp: Any, x: Any, grad: Any, slope: Any) -> Any:
    return xp.where(x <= -3, 0, xp.where(x >= 3, grad, grad * (_not_far(xp, x) / 3 + 0.5)))


def _softsign(xp: Any, x: Any, slope: Any) -> Any:
    x = xp.clip(x, -(2.0**60), 2.0**60)  # Inf / Inf would be NaN
    return x / (abs(x) + 1.0)


_OF_LAYERS = (
    _clipping("relu", "max(x, 0)", 0, None),
    _clipping("relu6", "min(max(x, 0), 6)", 0, 6),
    Activation(
        name="leaky_relu",
        definition="x, or slope * x below 0",
        formula=lambda xp, x, slope: xp.where(x < 0.0, x * slope, x),
        gradient=lambda xp, x, grad, slope: xp.where(x > 0, grad, grad * slope),
    ),
    Activation(
        name="sigmoid",
        definition="1 / (1 + exp(-x))",
        formula=lambda xp, x, slope: xp.sigmoid(x),
        gradient=lambda xp, x, grad, slope: grad * _sigmoid_derivative(xp, x),
    ),
    Activation(
        name="tanh",
        definition="tanh(x)",
        formula=lambda xp, x, slope: xp.tanh(x),
        gradient=lambda xp, x, grad, slope: grad * (4 * _sigmoid_derivative(xp, 2 * x)),
    ),
    Activation(name="silu", definition="x * sigmoid(x)", formula=_silu, gradient=_silu_gradient),
    Activation(
        name="gelu",
        definition="x * (1 + erf(x / sqrt(2))) / 2",
        formula=_gelu,
        gradient=_gelu_gradient,
    ),
    Activation(
        name="gelu_tanh",
        definition="x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2",
        formula=_gelu_tanh,
        gradient=_gelu_tanh_gradient,
    ),
    Activation(
        name="hardswish",
        definition="x * hardsigmoid(x)",
        formula=lambda xp, x, slope: xp.clip(x, -3.0, None) * _hardsigmoid(xp, x, slope),
        gradient=_hardswish_gradient,
    ),
    Activation(
        name="hardsigmoid",
        definition="min(max(x / 6 + 0.5, 0), 1)",
        formula=_hardsigmoid,
        gradient=lambda xp, x, grad, slope: xp.where((x <= -3) | (x >= 3), 0, grad / 6),
    ),
)
_OF_THE_OPERATOR_ALONE = (
    Activation(
        name="softrelu",
        definition="log(1 + exp(x))",
        formula=lambda xp, x, slope: xp.clip(x, 0.0, None) + xp.log1p(xp.exp(-abs(x))),
        gradient=lambda xp, x, grad, slope: grad * xp.sigmoid(x),
    ),
    Activation(
        name="softsign",
        definition="x / (1 + abs(x))",
        formula=_softsign,
        gradient=lambda xp, x, grad, slope: grad * (1 / (1 + abs(x))) ** 2,
    ),
)

ACTIVATIONS: Mapping[str, Activation] = MappingProxyType({each.name: each for each in _OF_LAYERS})
ACT_TYPES: Mapping[str, Activation] = MappingProxyType(
    {each.name: each for each in (*_OF_LAYERS, *_OF_THE_OPERATOR_ALONE)}
)
