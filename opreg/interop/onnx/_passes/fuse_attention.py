"""Makes one node of attention that an exporter has spelt as several.

It follows the weights of a product back, through a softmax, to another product. The pass only lists
what lies between. Whether that is attention can depend on shapes, so the lowering decides.
"""

import re
from typing import NamedTuple

import onnx_ir as ir

from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS
from opreg.interop.onnx._lowering.spelt_attention import Stage
from opreg.interop.onnx._passes.editing import (
    Operand,
    is_layer,
    node_pass,
    operands_of,
    producer_of,
    restate_node,
)
from opreg.interop.onnx._reading.graphs import constant, is_a, is_foldable, is_one_number
from opreg.interop.onnx._reading.protos import MICROSOFT

_MOST_NODES = 16  # between the products
_EINSUM = re.compile(r"((?:\.\.\.)?[a-zA-Z]*)(\w)(\w),\1(?:\3(\w)|(\w)\3)->\1\2(?:\4|\5)")
# The verb of a node before the softmax, for each input that may hold the scores.
_VERBS = {
    "Mul": {0: "mul", 1: "mul"},
    "Div": {0: "div"},
    "Add": {0: "add", 1: "add"},
    "Where": {1: "keep", 2: "fill"},
}


class _Link(NamedTuple):
    """One way in which a value comes from the scores. A cast has no verb."""

    scores: Operand
    verb: str = ""
    others: tuple[Operand, ...] = ()
    setting: int | None = None


def _product(node: ir.Node | None) -> tuple[Operand, Operand, bool] | None:
    """Return the factors of a product of matrices, and whether it transposes the second."""
    if node is None or len(node.inputs) != 2 or None in node.inputs or is_layer(node):
        return None
    if (node.domain, node.op_type, *node.attributes) == (MICROSOFT, "FusedMatMul", "transB"):
        return node.inputs[0], node.inputs[1], bool(node.attributes.get_int("transB"))
    if is_a(node, "Einsum"):
        found = _EINSUM.fullmatch(node.attributes.get_string("equation", "").replace(" ", ""))
        letters = "".join(found.groups("")).lstrip(".") if found else ""
        if found and len(set(letters)) == len(letters):
            return node.inputs[0], node.inputs[1], found[5] is not None
    return (node.inputs[0], node.inputs[1], False) if is_a(node, "MatMul") else None


def _links(node: ir.Node, is_weights: bool) -> list[_Link]:
    inputs, attributes = tuple(node.inputs), node.attributes
    if node.domain or not inputs or None in inputs:
        return []
    if is_a(node, "Identity", "Cast") or (is_a(node, "Dropout") and len(inputs) == 1):
        # Rounding the scores to 16 bits could turn a finite mask into -inf.
        is_kept = node.outputs[0].dtype in (ir.DataType.FLOAT, inputs[0] and inputs[0].dtype)
        return [_Link(inputs[0])] if is_weights or is_kept else []
    if is_a(node, "Reshape") and len(inputs) == 2:
        return [_Link(inputs[0], "reshape", inputs[1:], attributes.get_int("allowzero"))]
    if not is_weights:
        verbs = {} if attributes else _VERBS.get(node.op_type, {})
        return [_Link(inputs[at], verbs[at], inputs[:at] + inputs[at + 1 :]) for at in verbs]
    if is_a(node, "Softmax"):
        return [_Link(inputs[0], "softmax", (), attributes.get_int("axis"))]
    zero = constant(inputs[1]) if is_a(node, "Where") and len(inputs) == 3 else None
    if zero is None or zero.shape not in ((), (1,)) or zero.any():
        return []
    is_guard = operands_of(inputs[0], "IsNaN")[0] is inputs[2]
    return [_Link(inputs[2], "guard") if is_guard else _Link(inputs[2], "blank", inputs[:2])]


def _traced(
    value: Operand, later: list[_Link], last: ir.Node
) -> tuple[ir.Node, list[_Link]] | None:
    """Return the first product, and the links from it on, if nothing else needs their values."""
    node, dtype = producer_of(value), last.outputs[0].dtype
    if not value or node is None or node.graph is not last.graph or len(later) > _MOST_NODES:
        return None
    readers = [use.node for use in value.uses() if not is_a(use.node, "Shape")]
    expected = 2 if later and later[0].verb == "guard" else 1
    if len(readers) != expected or value.is_graph_output():
        return None
    if value.dtype != dtype and (value.dtype != ir.DataType.FLOAT or dtype == ir.DataType.DOUBLE):
        return None
    is_weights = all(link.verb != "softmax" for link in later)
    if not is_weights and _product(node):
        return node, later
    tries = (_traced(link.scores, [link, *later], last) for link in _links(node, is_weights))
    return next(filter(None, tries), None)


def _unscaled(value: Operand) -> tuple[Operand, list[_Link]]:
    """Take a factor that is one number off the query or the key, to apply it to the products."""
    node = producer_of(value)
    for link in _links(node, False) if node and is_a(node, "Mul", "Div") else ():
        factor = link.others[0]
        if factor and is_one_number(factor) and len(factor.shape or ()) <= 1 and _is_known(factor):
            return link.scores, [link]
    return value, []


def _is_known(value: Operand, depth: int = _MOST_NODES) -> bool:
    """Say whether a value follows from constants and sizes alone."""
    node = producer_of(value)
    if constant(value) is not None or is_a(node, "Shape"):
        return True
    if node is None or not depth or not is_foldable(node):
        return False
    return all(_is_known(each, depth - 1) for each in filter(None, node.inputs))


def _repeat(value: Operand) -> tuple[Operand, Operand]:
    """Return the input and the output of the Reshape of an Expand, if a value is a view of one."""
    node = producer_of(value)
    if node is None or not is_a(node, "Reshape", "Transpose") or not node.inputs:
        return None, None
    is_repeat = is_a(node, "Reshape") and operands_of(node.inputs[0], "Expand")[0]
    return (node.inputs[0], value) if is_repeat else _repeat(node.inputs[0])


@node_pass
def fuse_attention(node: ir.Node, graph: ir.Graph) -> None:
    weights, value, is_turned = _product(node) or (None, None, True)
    dtype = None if is_turned else node.outputs[0].dtype
    found = dtype and dtype.numpy() in FLOATS and _traced(weights, [], node)
    if not found or not (factors := _product(found[0])):
        return
    (query, of_query), (key, of_key) = map(_unscaled, factors[:2])
    inputs, stages = [query, key, value, *_repeat(key), *_repeat(value)], []
    for _, verb, others, setting in (*of_query, *of_key, *found[1]):
        if verb:
            stages.append(Stage(verb, range(len(inputs), len(inputs) + len(others)), setting))
            inputs += others
    node.meta.update(stages=stages, turns_key=factors[2])
    restate_node(node, "Attention", inputs, graph)
