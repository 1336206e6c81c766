"""Moves the activation after a layer into that layer, however many nodes it is spelt in.

Exporters write GELU as five to eight nodes, in many orders. Each spelling is P(x) + Q(x) * f(R(x)),
for polynomials P, Q and R and one basic function f. That is a `Curve`, so only curves are compared.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._passes.editing import absorb, is_layer, node_pass
from opreg.interop.onnx._reading.graphs import constant, is_a

_MAX_TERMS = 4  # gelu_tanh has a cube
_MAX_NODES = 12
_MAX_SHIFT = 8  # no activation adds more, and (x + 2**23) - 2**23 is a way to round x


class NoSuchCurve(Exception):
    """A function does not have the normal form."""


def _terms(*coefficients: float) -> Array:
    return np.array([*coefficients, *[0] * (_MAX_TERMS - len(coefficients))], np.float64)


def _product(left: Array, right: Array) -> Array:
    terms = np.convolve(left, right)
    if terms[_MAX_TERMS:].any():
        raise NoSuchCurve
    return terms[:_MAX_TERMS]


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
        if self.function != other.function:
            return False
        mine, theirs = (np.array([each.plain, each.factor, each.inner]) for each in (self, other))
        return np.allclose(mine, theirs, tolerance, 0)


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


def _clip(node: ir.Node, x: Curve, low: Curve | None = None, high: Curve | None = None) -> Curve:
    bottom = node.attributes.get_float("min", -math.inf) if low is None else low.number
    top = node.attributes.get_float("max", math.inf) if high is None else high.number
    return x.clipped(bottom, top)


def _power(node: ir.Node, x: Curve, exponent: Curve) -> Curve:
    if exponent.number not in (1, 2, 3):
        raise NoSuchCurve
    return functools.reduce(Curve.times, [x] * int(exponent.number))


def _hard_sigmoid(node: ir.Node, x: Curve) -> Curve:
    alpha, beta = node.attributes.get_float("alpha", 0.2), node.attributes.get_float("beta", 0.5)
    return x.scaled(alpha, beta).clipped(0, 1)


def _swish(node: ir.Node, x: Curve) -> Curve:
    return x.times(x.scaled(node.attributes.get_float("alpha", 1.0)).through("sigmoid"))


_RULES: dict[str, Callable[..., Curve]] = {
    "Add": lambda _, a, b: a.plus(b),
    "Sub": lambda _, a, b: a.plus(b.scaled(-1)),
    "Mul": lambda _, a, b: a.times(b),
    "Div": lambda _, a, b: a.scaled(1 / b.number),
    "Max": lambda _, a, b: a.maximum(b) if a.plain[1] > b.plain[1] else b.maximum(a),
    "Pow": _power,
    "Clip": _clip,
    "Relu": lambda _, x: x.through("relu"),
    "LeakyRelu": lambda node, x: leaky(x, node.attributes.get_float("alpha", 0.01)),
    "PRelu": lambda _, x, slope: leaky(x, slope.number),
    "Sigmoid": lambda _, x: x.through("sigmoid"),
    "Tanh": lambda _, x: x.through("tanh"),
    "Erf": lambda _, x: x.through("erf"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda _, x: x.times(x.scaled(1 / 6, 0.5).clipped(0, 1)),
    "Swish": _swish,
    "Gelu": lambda node, x: gelu(x, node.attributes.get_string("approximate") == "tanh"),
}


def _curve_of(node: ir.Node, known: dict[ir.Value, Curve], rank: int) -> Curve:
    def operand(value: ir.Value | None) -> Curve | None:
        if value is None or value in known:
            return None if value is None else known[value]
        array = constant(value)
        if array is None or array.size != 1 or array.ndim > rank:
            raise NoSuchCurve
        if is_a(node, "Add", "Sub") and abs(array.item()) > _MAX_SHIFT:
            raise NoSuchCurve
        return number(float(array.item()))

    if node.domain or node.op_type not in _RULES or len(node.outputs) != 1:
        raise NoSuchCurve
    # A node with the wrong inputs is left for its own lowering to refuse.
    with suppress(TypeError, AttributeError, ZeroDivisionError):
        return _RULES[node.op_type](node, *map(operand, node.inputs))
    raise NoSuchCurve


def _closed_prefixes(x: ir.Value, graph: ir.Graph) -> Iterator[tuple[list[ir.Node], Curve]]:
    """Yield each set of nodes that turns x into one value, while nothing else reads x or them."""
    known = {x: X}
    nodes: list[ir.Node] = []
    rank = 1 if x.shape is None else len(x.shape)
    waiting = list(x.consumers())
    while waiting and len(nodes) < _MAX_NODES:
        node = waiting.pop(0)
        if node in nodes or node.graph is not graph:
            continue
        try:
            curve = _curve_of(node, known, rank)
        except NoSuchCurve:
            continue  # it comes up again if another of its inputs becomes known
        nodes.append(node)
        if all(
            not v.is_graph_output() and v.uses() and set(v.consumers()) <= set(nodes) for v in known
        ):
            yield list(nodes), curve
        known[node.outputs[0]] = curve
        waiting += node.outputs[0].consumers()


def activation_after(x: ir.Value, graph: ir.Graph) -> tuple[list[ir.Node], dict[str, Any]]:
    """Return the nodes of the activation that follows a value, if any, and its parameters."""
    if x.dtype is None or not x.dtype.is_floating_point():
        return [], {}
    # An exporter rounds each constant to the model's dtype.
    tolerance = 2 * float(x.dtype.eps)
    with np.errstate(all="ignore"):
        for nodes, curve in reversed(list(_closed_prefixes(x, graph))):
            activation = as_activation(curve, tolerance)
            # A slope is multiplied by, and 49 * (1 / 49) is not 1.
            if activation and not ("slope" in activation and any(is_a(n, "Div") for n in nodes)):
                return nodes, activation
    return [], {}


@node_pass
def fuse_activations(node: ir.Node, graph: ir.Graph) -> None:
    nodes, activation = activation_after(node.outputs[0], graph) if is_layer(node) else ([], {})
    if nodes:
        node.meta["activation"] = activation
        absorb(node, nodes, graph)
