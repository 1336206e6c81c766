"""Gives each elementwise reader of a DequantizeLinear its own, so that it can read the bytes."""

import onnx_ir as ir

from opreg.interop.onnx._lowering.elementwise.formulas import FORMULAS
from opreg.interop.onnx._passes.node_pass import NodePass
from opreg.interop.onnx._passes.quantized.encoding import DEQUANTIZE, conversion_like
from opreg.interop.onnx._reading.graphs import is_a, only_reader


class UnshareDequantize(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        modified = False
        for index, value in enumerate(node.inputs if is_a(node, *FORMULAS) else ()):
            shared = value.producer() if value else None
            if value and shared and is_a(shared, DEQUANTIZE) and not only_reader(value):
                own = conversion_like(shared, shared.inputs[0], value.shape)
                graph.insert_before(node, own)
                node.replace_input_with(index, own.outputs[0])
                modified = True
        return modified
