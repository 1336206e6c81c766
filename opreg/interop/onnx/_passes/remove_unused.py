"""Removes what no output needs: nodes, Identity, constants, and a node's optional outputs."""

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from opreg.interop.onnx._reading.graphs import is_a, is_used, subgraphs


def _is_training(node: ir.Node, schema: OpSchema) -> bool:
    """Before opset 14, a BatchNormalization says so by the number of its outputs."""
    is_stated = "training_mode" in schema.attributes
    return not is_stated or bool(node.attributes.get_int("training_mode"))


def _drop_outputs(node: ir.Node, opset: int) -> None:
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return
    schema = onnx.defs.get_schema(node.op_type, opset)
    if node.op_type == "BatchNormalization" and _is_training(node, schema):
        return
    forms = zip(node.outputs, schema.outputs, strict=False)
    optional = [v for v, form in forms if form.option == OpSchema.FormalParameterOption.Optional]
    for value in optional:
        if not is_used(value):
            value.name = ""
    while optional and not node.outputs[-1].name:
        node.resize_outputs(len(node.outputs) - 1)


def _sweep(graph: ir.Graph, opset: int) -> None:
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            graph.remove(node, safe=True)
            continue
        # Some exporters put one after every node, where it would part a layer from its activation.
        if is_a(node, "Identity") and node.inputs[0] and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(node.inputs[0])
            graph.remove(node, safe=True)
            continue
        while node.inputs and node.inputs[-1] is None:
            node.resize_inputs(len(node.inputs) - 1)
        if len(node.outputs) > 1:
            _drop_outputs(node, node.version or opset)
        for body in subgraphs(node):
            _sweep(body, opset)


def remove_unused(model: ir.Model) -> None:
    """onnx-ir has such a pass, but it looks up the schema of every node, at four times the cost."""
    _sweep(model.graph, model.opset_imports.get("", 0))
    remove_unused_constants(model)


def remove_unused_constants(model: ir.Model) -> None:
    for name, value in list(model.graph.initializers.items()):
        if not is_used(value):
            del model.graph.initializers[name]
