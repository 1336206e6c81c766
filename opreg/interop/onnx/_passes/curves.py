"""A normal form for functions of one value, in which any spelling of an activation looks the same.

Exporters write GELU as five to eight nodes, in many orders. Each is P(x) + Q(x) * f(R(x)), for
polynomials P, Q and R and one basic function f, so it is enough to compare those.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from opreg.extend import Array

_MAX_TERMS = 4  # gelu_tanh has a cube


class NoSuchCurve(Exception):
    """A function does not have the normal form."""


def _terms(*coefficients: float) -> Array:
    return np.array([*coefficients, *[0] * (_MAX_TERMS - len(coefficients))], np.float64)


def _product(left: Array, right: Array) -> Array:
    terms = np.trim_zeros(np.convolve(left, right), "b")
    if len(terms) > _MAX_TERMS:
        raise NoSuchCurve
    return _terms(*terms)


class Curve(NamedTuple):
    """plain(x) + factor(x) * function(inner(x)). A polynomial lists its constant term first."""

    plain: Array
    factor: Array = _terms()
    function: str = ""
    inner: Array = _terms()

    @property
    def number(self) -> float:
        """The value of a curve that is a constant."""
        if self.function or self.plain[1:].any():
            raise NoSuchCurve
        return float(self.plain[0])

    def plus(self, other: "Curve") -> "Curve":
        if self.function and other.function:
            raise NoSuchCurve
        return (self if self.function else other)._replace(plain=self.plain + other.plain)

    def times(self, other: "Curve") -> "Curve":
        if self.function and other.function:
            raise NoSuchCurve
        curve, by = (self, other.plain) if self.function else (other, self.plain)
        return curve._replace(plain=_product(curve.plain, by), factor=_product(curve.factor, by))

    def scaled(self, scale: float, shift: float = 0) -> "Curve":
        return self.times(number(scale)).plus(number(shift))

    def through(self, function: str) -> "Curve":
        if self.function:
            raise NoSuchCurve
        # relu(2 * x) is 2 * relu(x), so the slope is moved outside.
        scale = (abs(self.plain[1]) or 1.0) if function == "relu" else 1.0
        return Curve(_terms(), _terms(scale), function, self.plain / scale)

    def maximum(self, other: "Curve") -> "Curve":
        return other.plus(self.plus(other.scaled(-1)).through("relu"))

    def clipped(self, low: float, high: float) -> "Curve":
        if high == math.inf and math.isfinite(low):
            return self.maximum(number(low))
        if not (math.isfinite(high - low) and low < high):
            raise NoSuchCurve
        return (
            self.scaled(1 / (high - low), -low / (high - low))
            .through("ramp")
            .scaled(high - low, low)
        )

    def is_close_to(self, other: "Curve", tolerance: float) -> bool:
        mine, theirs = (np.r_[each.plain, each.factor, each.inner] for each in (self, other))
        return self.function == other.function and np.allclose(mine, theirs, tolerance, 0)


def number(value: float) -> Curve:
    return Curve(_terms(value))


def leaky(x: Curve, slope: float) -> Curve:
    return x.scaled(slope).plus(x.through("relu").scaled(1 - slope))


def gelu(x: Curve, by_tanh: bool) -> Curve:
    if by_tanh:
        cubic = x.plus(x.times(x).times(x).scaled(0.044715))
        return x.times(cubic.scaled(math.sqrt(2 / math.pi)).through("tanh").scaled(0.5, 0.5))
    return x.times(x.scaled(math.sqrt(0.5)).through("erf").scaled(0.5, 0.5))


X = Curve(_terms(0, 1))
_HARD_SIGMOID = X.scaled(1 / 6, 0.5).clipped(0, 1)
_ACTIVATIONS = {
    "relu": X.through("relu"),
    "relu6": X.clipped(0, 6),
    "sigmoid": X.through("sigmoid"),
    "tanh": X.through("tanh"),
    "silu": X.times(X.through("sigmoid")),
    "gelu": gelu(X, by_tanh=False),
    "gelu_tanh": gelu(X, by_tanh=True),
    "hardswish": X.times(_HARD_SIGMOID),
    "hardsigmoid": _HARD_SIGMOID,
}


def as_activation(curve: Curve, tolerance: float) -> dict[str, Any] | None:
    """Return the parameters of the activation that a curve is, if it is one."""
    for name, known in _ACTIVATIONS.items():
        if curve.is_close_to(known, tolerance):
            return {"activation": name}
    slope = float(curve.plain[1])
    if math.isfinite(slope) and curve.is_close_to(leaky(X, slope), tolerance):
        return {"activation": "leaky_relu", "slope": slope}
    return None
