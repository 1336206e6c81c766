"""Spells out SoftmaxCrossEntropyLoss, whose small losses ONNX Runtime rounds to zero."""

import onnx_ir as ir

from opreg.interop.onnx._passes.node_pass import NodePass
from opreg.interop.onnx._reading.graphs import is_a, origins

_BY_AXIS = 13  # the opset from which LogSoftmax works along one axis


class RestateCrossEntropy(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        if not is_a(node, "SoftmaxCrossEntropyLoss") or (scores := node.inputs[0]) is None:
            return False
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
        return True
