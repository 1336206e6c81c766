"""Turns CastLike into Cast, which folds and fuses, and does not read the value that it is like."""

import onnx_ir as ir

from opreg.interop.onnx._passes.node_pass import NodePass, input_at
from opreg.interop.onnx._reading.graphs import is_a


class RestateCastLike(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        like = input_at(node, 1) if is_a(node, "CastLike") else None
        if like is None or like.dtype is None:
            return False
        node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", int(like.dtype))
        node.resize_inputs(1)
        return True
