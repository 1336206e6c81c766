"""Makes the sum of a layer's output and another value the layer's `residual`."""

import onnx_ir as ir

from opreg.interop.onnx._passes.node_pass import NodePass, absorb, input_at, is_layer, set_input
from opreg.interop.onnx._reading.graphs import is_a, only_reader


def _surely_differ(left: ir.Shape | None, right: ir.Shape | None) -> bool:
    if left is None or right is None:
        return False
    pairs = zip(left, right, strict=False)
    return len(left) != len(right) or any(
        (a == 1) != (b == 1) and int is type(a) is type(b) for a, b in pairs
    )


class FuseResiduals(NodePass):
    """The sizes may be unknown here. If the other value broadcasts, the lowering adds it apart."""

    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        operands = [value for value in node.inputs if value is not None]
        if not is_a(node, "Add", "Sum") or len(set(operands)) != 2 or len(node.inputs) != 2:
            return False
        if "axis" in node.attributes or _surely_differ(*(value.shape for value in operands)):
            return False
        for result, residual in (operands, operands[::-1]):
            layer = result.producer()
            if layer and is_layer(layer) and input_at(layer, 3) is None and only_reader(result):
                # The layer moves to the sum's place, where the residual has been computed.
                graph.remove(layer)
                graph.insert_before(node, layer)
                set_input(layer, 3, residual)
                absorb(layer, [node], graph)
                return True
        return False
