"""Leaves a product with a weight of 4 bits or fewer to ONNX Runtime.

It multiplies by such a weight as it is stored. Folded to float32, the weight would take eight times
the memory, and a product with a few rows would take as many times as long.
"""

import onnx_ir as ir

from opreg.interop.onnx._graphs import FOR_RUNTIME, constant, is_a, only_reader
from opreg.interop.onnx._passes.node_pass import NodePass

_PACKED = {"INT4", "UINT4", "INT2", "UINT2"}


class LeaveLowBitProducts(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        weight = node.inputs[1] if is_a(node, "MatMul") else None
        maker = weight and weight.producer()
        if not (weight and maker and is_a(maker, "DequantizeLinear")):
            return False
        stored = maker.inputs[0]
        if not (stored and stored.dtype and stored.dtype.name in _PACKED):
            return False
        if only_reader(weight) is not node or any(v and constant(v) is None for v in maker.inputs):
            return False
        node.prepend(maker)  # so that the two go together
        node.domain = maker.domain = FOR_RUNTIME
        return True
