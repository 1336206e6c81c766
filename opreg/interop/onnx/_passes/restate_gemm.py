"""Spells out Gemm as a MatMul, a scale and a sum, so that the later passes need know only those."""

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._passes.node_pass import NodePass, constant_value, input_at
from opreg.interop.onnx._reading.graphs import constant, is_a, origins


class RestateGemm(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        if not is_a(node, "Gemm") or len(node.inputs) < 2:
            return False
        (a, b, *_), c, dtype = node.inputs, input_at(node, 2), node.outputs[0].dtype
        if a is None or b is None or dtype is None or not dtype.is_floating_point():
            return False
        # From opset 29 on, the operands may have batch axes.
        is_flat = all(each.shape is not None and len(each.shape) == 2 for each in (a, b))
        if not is_flat and (node.version or self.model.opset_imports[""]) >= 29:
            return False

        factors = {name: node.attributes.get_float(name, 1.0) for name in ("alpha", "beta")}
        # In 16 bits the product may overflow before it is scaled, and the factors would be rounded.
        if dtype.itemsize == 2 and not (factors["alpha"] == 1 and factors["beta"] in (0, 1)):
            return False

        def add(op_type: str, *inputs: ir.Value, **attributes: list[int]) -> ir.Value:
            made = ir.node(op_type, inputs, attributes)
            made.meta["origins"] = origins(node)
            made.outputs[0].dtype, made.outputs[0].shape = dtype, ir.Shape([None, None])
            graph.insert_before(node, made)
            return made.outputs[0]

        def transposed(value: ir.Value, flag: str) -> ir.Value:
            if not node.attributes.get_int(flag):
                return value
            array = constant(value)
            return (
                add("Transpose", value, perm=[1, 0]) if array is None else constant_value(array.T)
            )

        def scaled(value: ir.Value, name: str) -> ir.Value:
            factor = np.array(factors[name], dtype.numpy())
            if factor == 1:
                return value
            if (array := constant(value)) is not None:
                return constant_value(np.asarray(array * factor))
            return add("Mul", value, constant_value(factor))

        result = scaled(add("MatMul", transposed(a, "transA"), transposed(b, "transB")), "alpha")
        if c is not None and factors["beta"]:
            result = add("Add", result, scaled(c, "beta"))
        node.outputs[0].replace_all_uses_with(result, replace_graph_outputs=True)
        graph.remove(node, safe=True)
        return True
