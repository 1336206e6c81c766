"""Computes once the nodes whose inputs are all constants."""

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._engine.host import host_function
from opreg.interop.onnx._graphs import constant, is_a, is_foldable
from opreg.interop.onnx._passes.node_pass import NodePass, constant_value


class FoldConstants(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        inputs = [value for value in node.inputs if value is not None]
        if not is_foldable(node) or any(value.const_value is None for value in inputs):
            return False
        if is_a(node, "Constant") and (tensor := node.attributes.get_tensor("value")) is not None:
            results = [tensor.numpy()]
        else:
            compute = host_function(node, self.model.opset_imports)
            results = list(compute([constant(value) for value in node.inputs]))
        if not all(
            isinstance(each, np.ndarray) and each.dtype.kind not in "OSU" for each in results
        ):
            return False
        folded = [constant_value(r, v.name) for v, r in zip(node.outputs, results, strict=True)]
        ir.convenience.replace_all_uses_with(node.outputs, folded, replace_graph_outputs=True)
        graph.remove(node, safe=True)
        for value in folded:
            graph.register_initializer(value)
        return True
