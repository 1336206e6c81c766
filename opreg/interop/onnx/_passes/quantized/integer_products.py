"""Takes the zero points off the constant weights of ConvInteger and MatMulInteger.

They are the layers of a dynamically quantised model, and the 8-bit kernels take centred weights.
"""

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._passes.node_pass import NodePass, constant_value, input_at
from opreg.interop.onnx._reading.graphs import FUSED, constant, is_a, is_one_number


class CentreIntegerWeights(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        if not is_a(node, "ConvInteger", "MatMulInteger"):
            return False
        weight, data_zero, weight_zero = (input_at(node, index) for index in (1, 2, 3))
        weights, zeros = constant(weight), constant(weight_zero) if weight_zero else np.zeros(())
        if weights is None or zeros is None or (data_zero and not is_one_number(data_zero)):
            return False
        is_product = node.op_type == "MatMulInteger"
        has_rank = weights.ndim == 2 if is_product else weights.ndim > 2
        if not has_rank or weights.dtype not in (np.int8, np.uint8) or not weights.size:
            return False
        if zeros.ndim > 1 or zeros.size not in (1, weights.shape[-is_product]):
            return False
        if zeros.any():
            zeros = zeros if is_product else zeros.reshape(-1, *[1] * (weights.ndim - 1))
            node.replace_input_with(1, constant_value(np.subtract(weights, zeros, dtype=np.int16)))
        node.domain = FUSED
        node.resize_inputs(3)
        return True
