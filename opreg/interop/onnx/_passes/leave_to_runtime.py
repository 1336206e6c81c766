"""Leaves to ONNX Runtime some nodes that opreg could run, but only many times more slowly."""

import onnx_ir as ir

from opreg.interop.onnx._engine.lowering import lowering_of
from opreg.interop.onnx._graphs import FOR_RUNTIME, all_graphs, constant, is_a, only_reader
from opreg.interop.onnx._host import Host, Unsupported, runtime
from opreg.interop.onnx._lowering.plugin_operators import DOMAIN
from opreg.interop.onnx._model import CONTROL_TYPES
from opreg.interop.onnx._passes.node_pass import NodePass

_PACKED = {"INT4", "UINT4", "INT2", "UINT2"}
_LAYERS = (
    *("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"),
    *("ConvInteger", "MatMulInteger", "QLinearConv"),
)


class LeaveLowBitProducts(NodePass):
    """ONNX Runtime multiplies by a weight of 4 bits as it is stored.

    Folded to float32, the weight would take eight times the memory, and a product with a few rows
    would take as many times as long.
    """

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


class LeaveLightScans(NodePass):
    """A Session steps through a Scan in Python, which dwarfs a body that has no layer.

    scikit-learn's models scan their training rows so. Only a model that needs ONNX Runtime anyway
    gives its Scans away.
    """

    def _needs_it(self, node: ir.Node) -> bool:
        is_own = lowering_of(node) or is_a(node, *_LAYERS, *CONTROL_TYPES)
        return not (is_own or self._host.task(node).has_numpy_code)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._host = Host(model.opset_imports, threads=1)
        nodes = [node for graph in all_graphs(model) for node in graph]
        if not (any(is_a(node, "Scan") for node in nodes) and any(map(self._needs_it, nodes))):
            return ir.passes.PassResult(model, False)
        return super().call(model)

    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        if not is_a(node, "Scan"):
            return False
        body = node.attributes["body"].as_graph().all_nodes()
        if any(is_a(each, *_LAYERS) or each.domain == DOMAIN for each in body):
            return False
        try:
            runner = self._host.task(node).prepare()
        except Unsupported:
            return False
        node.domain = FOR_RUNTIME if runner == runtime.NAME else ""
        return bool(node.domain)
