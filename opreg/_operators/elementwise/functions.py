"""The one table of the functions that an elementwise program may call.

As with an activation, a function's formula runs on a namespace `xp` that a backend supplies: NumPy
for arrays, or a compiler's own for vectors. Every argument is such an array or vector.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opreg._operators.common.activation_table import ACT_TYPES, Activation


class Function(NamedTuple):
    """`formula(xp, *arguments)` computes a function of `arity` arguments."""

    arity: int
    formula: Callable[..., Any]


def _from_namespace(name: str, arity: int = 1) -> Function:
    return Function(arity, lambda xp, *arguments: getattr(xp, name)(*arguments))


def _comparison(test: Callable[[Any, Any, Any], Any]) -> Function:
    return Function(2, lambda xp, a, b: xp.where(test(xp, a, b), xp.ones_like(a), 0))


def _activation(activation: Activation) -> Function:
    if activation.name == "leaky_relu":
        return Function(2, activation.formula)
    return Function(1, lambda xp, x: activation.formula(xp, x, None))


def _mish(xp: Any, x: Any) -> Any:
    """Compute x * tanh(log(1 + exp(x))) from one exponential. Past 20, that tanh rounds to 1."""
    power = xp.exp(xp.clip(x, None, 20.0))
    excess = power * (power + 2.0)
    return x * (excess / (excess + 2.0))


FUNCTIONS: Mapping[str, Function] = {
    "add": Function(2, lambda xp, a, b: a + b),
    "sub": Function(2, lambda xp, a, b: a - b),
    "mul": Function(2, lambda xp, a, b: a * b),
    "div": _from_namespace("divide", 2),
    "floor_div": _from_namespace("floor_divide", 2),
    "neg": Function(1, lambda xp, x: -x),
    "abs": Function(1, lambda xp, x: abs(x)),
    "reciprocal": Function(1, lambda xp, x: 1.0 / x),
    "max": _from_namespace("maximum", 2),
    "min": _from_namespace("minimum", 2),
    "pow": _from_namespace("power", 2),
    "round": _from_namespace("rint"),
    **{name: _from_namespace(name) for name in ("floor", "ceil", "sign", "sqrt")},
    **{name: _from_namespace(name) for name in ("exp", "expm1", "log", "sin", "cos", "erf")},
    "less": _comparison(lambda xp, a, b: a < b),
    "less_equal": _comparison(lambda xp, a, b: a <= b),
    "greater": _comparison(lambda xp, a, b: a > b),
    "greater_equal": _comparison(lambda xp, a, b: a >= b),
    "equal": _comparison(lambda xp, a, b: xp.equal(a, b)),
    "where": Function(3, lambda xp, test, yes, no: xp.where(xp.equal(test, 0), no, yes)),
    "elu": Function(2, lambda xp, x, alpha: xp.where(x < 0.0, alpha * xp.expm1(x), x)),
    "mish": Function(1, _mish),
    **{name: _activation(activation) for name, activation in ACT_TYPES.items()},
}

_FOR_BOTH = ("add", "sub", "mul", "neg", "abs", "sign", "max", "min", "where", "equal")
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
# Those that a program of each kind may call.
ON_INTEGERS = (*_FOR_BOTH, *_ORDERINGS, "floor_div")
ON_FLOATS = tuple(name for name in FUNCTIONS if name != "floor_div")
