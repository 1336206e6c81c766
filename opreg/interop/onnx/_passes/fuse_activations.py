"""Moves the activation after a layer into that layer, however many nodes it is spelt in."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._passes import curves
from opreg.interop.onnx._passes.curves import Curve, NoSuchCurve, number
from opreg.interop.onnx._passes.node_pass import NodePass, absorb, is_layer
from opreg.interop.onnx._reading.graphs import constant, is_a

_MAX_NODES = 12
_MAX_SHIFT = 8  # no activation adds more, and (x + 2**23) - 2**23 is a way to round x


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
    "LeakyRelu": lambda node, x: curves.leaky(x, node.attributes.get_float("alpha", 0.01)),
    "PRelu": lambda _, x, slope: curves.leaky(x, slope.number),
    "Sigmoid": lambda _, x: x.through("sigmoid"),
    "Tanh": lambda _, x: x.through("tanh"),
    "Erf": lambda _, x: x.through("erf"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda _, x: x.times(x.scaled(1 / 6, 0.5).clipped(0, 1)),
    "Swish": _swish,
    "Gelu": lambda node, x: curves.gelu(x, node.attributes.get_string("approximate") == "tanh"),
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
    known = {x: curves.X}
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
            activation = curves.as_activation(curve, tolerance)
            # A slope is multiplied by, and 49 * (1 / 49) is not 1.
            if activation and not ("slope" in activation and any(is_a(n, "Div") for n in nodes)):
                return nodes, activation
    return [], {}


class FuseActivations(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        nodes, activation = activation_after(node.outputs[0], graph) if is_layer(node) else ([], {})
        if nodes:
            node.meta["activation"] = activation
            absorb(node, nodes, graph)
        return bool(nodes)
