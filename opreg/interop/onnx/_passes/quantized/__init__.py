"""The passes that keep a quantised model's values in 8 bits.

Such a model has each float node between DequantizeLinear and QuantizeLinear. Around a node that
only moves data the two cancel. With a layer they become one `QuantizedConvolution`. The rest are
elementwise nodes like any other, and are fused with their neighbours later.
"""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from opreg.interop.onnx._passes.fold_constants import FoldConstants
from opreg.interop.onnx._passes.quantized.cancel import CancelConversions
from opreg.interop.onnx._passes.quantized.fuse_layers import FuseQuantizedLayers
from opreg.interop.onnx._passes.quantized.integer_products import CentreIntegerWeights
from opreg.interop.onnx._passes.quantized.unshare import UnshareDequantize
from opreg.interop.onnx._reading.graphs import all_graphs, is_a, is_one_number


def may_be_a_weight(node: ir.Node) -> bool:
    """Say whether a node on constants must wait for these passes. A Pad's fill, say, must not."""
    return is_a(node, "DequantizeLinear") and not is_one_number(node.outputs[0])


def quantized_passes(model: ir.Model) -> list[ir.passes.InPlacePass]:
    """Return the passes, or none for a float model. They end by folding the weights left over."""
    nodes = (node for graph in all_graphs(model) for node in graph)
    if not any(is_a(node, "DequantizeLinear", "ConvInteger", "MatMulInteger") for node in nodes):
        return []
    return [
        CentreIntegerWeights(),
        CancelConversions(),
        RemoveUnusedNodesPass(),
        FuseQuantizedLayers(),
        RemoveUnusedNodesPass(),
        FoldConstants(),
        UnshareDequantize(),
    ]
