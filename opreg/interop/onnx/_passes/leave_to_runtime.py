"""Leaves to ONNX Runtime some nodes that opreg could run, but only many times more slowly."""

from contextlib import suppress

import onnx_ir as ir

from opreg.interop.onnx._engine.host import Host, Unsupported, runtime
from opreg.interop.onnx._lowering.table import lowering_of
from opreg.interop.onnx._passes.node_pass import NodePass
from opreg.interop.onnx._reading.graphs import FOR_RUNTIME, all_graphs, constant, is_a, only_reader
from opreg.interop.onnx._reading.protos import CONTROL_TYPES

_PACKED = {"INT4", "UINT4", "INT2", "UINT2"}
_DISTANCES = (
    *("Abs", "Add", "Identity", "Mul", "Pow", "Sqrt", "Sub"),
    *("ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"),
)
_RESTATED = ("ConvInteger", "Gemm", "MatMulInteger", "QLinearMatMul")  # by later passes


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


def _is_light(body: ir.Graph) -> bool:
    """Say whether a body only measures distances. ONNX Runtime also needs its outputs' shapes."""
    dtypes = [value.dtype for node in body for value in node.outputs]
    return (
        all(is_a(node, *_DISTANCES) for node in body)
        and set(dtypes) <= {ir.DataType.FLOAT, ir.DataType.DOUBLE}
        and all(value.shape is not None for value in body.outputs)
    )


def _needs_runtime(node: ir.Node, host: Host) -> bool:
    is_own = lowering_of(node) or is_a(node, *_RESTATED, *CONTROL_TYPES)
    return not (is_own or host.task(node).has_numpy_code)


class LeaveLightScans(NodePass):
    """A Session steps through a Scan in Python, which dwarfs a body of a little arithmetic.

    scikit-learn's models scan their training rows so. Only a model that needs ONNX Runtime anyway
    gives such a Scan away.
    """

    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        if not (is_a(node, "Scan") and _is_light(node.attributes["body"].as_graph())):
            return False
        host = Host(self.model.opset_imports, threads=1)
        others = (other for each in all_graphs(self.model) for other in each)
        if not any(_needs_runtime(other, host) for other in others):
            return False
        with suppress(Unsupported):
            if host.task(node).prepare() == runtime.NAME:
                node.domain = FOR_RUNTIME
        return bool(node.domain)
