"""Runs the layers of a dynamically quantised model in float32.

Such a model casts the sums of ConvInteger or MatMulInteger to float32 at once. So the layer can as
well be a float one on the same whole numbers, which ends within float32's rounding of those sums.
"""

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._graphs import constant, is_a, is_one_number, only_reader, origins
from opreg.interop.onnx._passes.node_pass import NodePass, absorb, constant_value, input_at
from opreg.interop.onnx._passes.quantized.encoding import DEQUANTIZE

_FLOAT = ir.DataType.FLOAT


class RestateIntegerProducts(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        cast = only_reader(node.outputs[0]) if is_a(node, "ConvInteger", "MatMulInteger") else None
        if cast is None or not is_a(cast, "Cast") or cast.attributes.get_int("to") != _FLOAT:
            return False
        data, weight, data_zero, weight_zero = (input_at(node, index) for index in range(4))
        weights, zeros = constant(weight), constant(weight_zero) if weight_zero else np.zeros(())
        if weights is None or zeros is None or (data_zero and not is_one_number(data_zero)):
            return False
        is_product = node.op_type == "MatMulInteger"
        if weights.ndim < 2 or zeros.ndim > 1 or zeros.size not in (1, weights.shape[-is_product]):
            return False
        zeros = zeros if is_product else zeros.reshape(-1, *[1] * (weights.ndim - 1))
        centred = ir.node(DEQUANTIZE, [data, constant_value(np.ones((), np.float32)), data_zero])
        centred.meta["origins"] = origins(node)
        centred.outputs[0].type = node.outputs[0].type = ir.TensorType(_FLOAT)
        graph.insert_before(node, centred)
        absorb(node, [cast], graph)
        node.domain, node.op_type = "", node.op_type.removesuffix("Integer")
        node.resize_inputs(2)
        node.replace_input_with(0, centred.outputs[0])
        node.replace_input_with(1, constant_value(np.subtract(weights, zeros, dtype=np.float32)))
        return True
