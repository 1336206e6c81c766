"""The passes that keep a quantised model's values in 8 bits.

Such a model has each float node between DequantizeLinear and QuantizeLinear. Around a node that
only moves data the two cancel. With a layer they become one `QuantizedConvolution`. The rest are
elementwise nodes like any other, and are fused with their neighbours later.
"""

import onnx_ir as ir

from opreg.interop.onnx._passes.editing import each_node
from opreg.interop.onnx._passes.fold_constants import fold_constants
from opreg.interop.onnx._passes.quantized.conversions import cancel_conversions, unshare_dequantize
from opreg.interop.onnx._passes.quantized.dynamic import fuse_dynamic_layers
from opreg.interop.onnx._passes.quantized.fuse_layers import fuse_quantized_layers
from opreg.interop.onnx._passes.quantized.weights import centre_integer_weights
from opreg.interop.onnx._passes.remove_unused import remove_unused
from opreg.interop.onnx._reading.graphs import is_a, is_one_number


def may_be_a_weight(node: ir.Node) -> bool:
    """Say whether a node on constants must wait for these passes. A Pad's fill, say, must not."""
    return is_a(node, "DequantizeLinear") and not is_one_number(node.outputs[0])


def keep_in_bytes(model: ir.Model) -> None:
    """Run these passes, unless the model is a float one. Then fold the weights left over."""
    nodes = (node for node, _ in each_node(model))
    if any(is_a(node, "DequantizeLinear", "ConvInteger", "MatMulInteger") for node in nodes):
        fuse_dynamic_layers(model)
        centre_integer_weights(model)
        cancel_conversions(model)
        remove_unused(model)
        fuse_quantized_layers(model)
        remove_unused(model)
        fold_constants(model)
        unshare_dequantize(model)
