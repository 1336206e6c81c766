"""The passes that restate a node in terms of others, which the later passes know better."""

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._passes.editing import (
    Operand,
    constant_value,
    drop_unread,
    each_node,
    input_at,
    is_shape_of,
    node_pass,
    operands_of,
    producer_of,
)
from opreg.interop.onnx._reading.graphs import constant, is_a, origins

_BY_AXIS = 13  # the opset from which LogSoftmax works along one axis


@node_pass
def restate_cast_like(node: ir.Node, graph: ir.Graph) -> None:
    """A Cast folds and fuses, and does not read the value that it is like."""
    like = input_at(node, 1) if is_a(node, "CastLike") else None
    if like is None or like.dtype is None:
        return
    node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", int(like.dtype))
    node.resize_inputs(1)


@node_pass
def restate_cross_entropy(node: ir.Node, graph: ir.Graph) -> None:
    """Spell out SoftmaxCrossEntropyLoss, whose small losses ONNX Runtime rounds to zero."""
    if not is_a(node, "SoftmaxCrossEntropyLoss") or (scores := node.inputs[0]) is None:
        return
    first = ir.node("LogSoftmax", [scores], {"axis": 1}, version=_BY_AXIS)
    first.meta["origins"] = node.meta["origins"] = origins(node)
    logs = first.outputs[0]
    logs.type, logs.shape = scores.type, scores.shape
    graph.insert_before(node, first)
    for shown in node.outputs[1:]:
        shown.replace_all_uses_with(logs, replace_graph_outputs=True)
    node.op_type = "NegativeLogLikelihoodLoss"
    node.replace_input_with(0, logs)
    node.resize_outputs(1)


def _restate_gemm(node: ir.Node, graph: ir.Graph, opset: int) -> None:
    (a, b, *_), c, dtype = node.inputs, input_at(node, 2), node.outputs[0].dtype
    if a is None or b is None or dtype is None or not dtype.is_floating_point():
        return
    # From opset 29 on, the operands may have batch axes.
    is_flat = all(each.shape is not None and len(each.shape) == 2 for each in (a, b))
    if not is_flat and opset >= 29:
        return
    factors = {name: node.attributes.get_float(name, 1.0) for name in ("alpha", "beta")}
    # In 16 bits the product may overflow before it is scaled, and the factors would be rounded.
    if dtype.itemsize == 2 and not (factors["alpha"] == 1 and factors["beta"] in (0, 1)):
        return

    def add(op_type: str, *inputs: ir.Value, **attributes: list[int]) -> ir.Value:
        made = ir.node(op_type, inputs, attributes)
        made.meta["origins"] = origins(node)
        made.outputs[0].dtype, made.outputs[0].shape = dtype, ir.Shape([None, None])
        graph.insert_before(node, made)
        return made.outputs[0]

    def transposed(value: ir.Value, flag: str) -> ir.Value:
        if not node.attributes.get_int(flag):
            return value
        array = constant(value)
        return add("Transpose", value, perm=[1, 0]) if array is None else constant_value(array.T)

    def scaled(value: ir.Value, name: str) -> ir.Value:
        factor = np.array(factors[name], dtype.numpy())
        if factor == 1:
            return value
        if (array := constant(value)) is not None:
            return constant_value(np.asarray(array * factor))
        return add("Mul", value, constant_value(factor))

    result = scaled(add("MatMul", transposed(a, "transA"), transposed(b, "transB")), "alpha")
    if c is not None and factors["beta"]:
        result = add("Add", result, scaled(c, "beta"))
    node.outputs[0].replace_all_uses_with(result, replace_graph_outputs=True)
    graph.remove(node, safe=True)


def restate_gemms(model: ir.Model) -> None:
    """Spell out Gemm as a MatMul, a scale and a sum, so that later passes need know only those."""
    for node, graph in each_node(model):
        if is_a(node, "Gemm"):
            _restate_gemm(node, graph, node.version or model.opset_imports[""])


def _is_own_size(part: Operand, x: Operand, axis: int) -> bool:
    """Say whether a part of a shape is Unsqueeze(Gather(Shape(x), axis))."""
    gather = producer_of(operands_of(part, "Unsqueeze")[0])
    if gather is None or not is_a(gather, "Gather") or not is_shape_of(gather.inputs[0], x):
        return False
    index = constant(gather.inputs[1])
    return index is not None and index.tolist() == axis


@node_pass
def restate_kept_sizes(node: ir.Node, graph: ir.Graph) -> None:
    """Give a Reshape the constant shape (0, 0, 12, 32) in place of (*x.shape[:2], 12, 32).

    The nodes that spell the latter can be most of a transformer, and each new size pays for them.
    """
    shape = input_at(node, 1) if is_a(node, "Reshape") else None
    concat = producer_of(shape)
    if concat is None or not is_a(concat, "Concat") or node.attributes.get_int("allowzero"):
        return
    sizes: list[int] = []
    for part in concat.inputs:
        if (known := constant(part)) is not None and known.ndim == 1 and known.dtype == np.int64:
            sizes += known.tolist()
        elif _is_own_size(part, node.inputs[0], len(sizes)):
            sizes.append(0)
        else:
            return
    node.replace_input_with(1, constant_value(np.array(sizes, np.int64)))
    drop_unread(shape, graph)
