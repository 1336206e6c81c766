"""Brings conversions together around the nodes that only move data, and drops those that cancel.

For example, DequantizeLinear, MaxPool, QuantizeLinear first becomes MaxPool, DequantizeLinear,
QuantizeLinear. If the two have one encoding, only the MaxPool is left. No result changes.
"""

import onnx_ir as ir

from opreg.interop.onnx._passes.node_pass import NodePass, input_at, set_input
from opreg.interop.onnx._passes.quantized.encoding import (
    QUANTIZE,
    conversion_like,
    encoded,
    encoding_of,
)
from opreg.interop.onnx._reading.graphs import constant, is_a, only_reader

_MOVERS = (
    *("DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "GlobalMaxPool"),
)


def _fills(node: ir.Node) -> bool:
    return is_a(node, "Pad") and node.attributes.get_string("mode", "constant") == "constant"


def _only_picks(node: ir.Node) -> bool:
    """Say whether each element of the results is one of the first input's, or else a zero."""
    attributes = node.attributes
    if _fills(node):
        given = input_at(node, 2)
        fill = constant(given)
        return not attributes.get_float("value") and (
            given is None or (fill is not None and not fill.any())
        )
    if is_a(node, "Resize", "Upsample"):
        crops = attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
        return attributes.get_string("mode", "nearest") == "nearest" and not crops
    return is_a(node, "Pad", *_MOVERS) or (is_a(node, "MaxPool") and len(node.outputs) == 1)


def _dequantize_after(node: ir.Node, graph: ir.Graph) -> bool:
    real = input_at(node, 0)
    source, dequantize = encoded(real), real.producer() if real else None
    if source is None or dequantize is None or not _only_picks(node):
        return False
    if source.value.const_value is not None and not is_a(node, "Gather"):
        return False  # a weight, which its layer must still find
    node.replace_input_with(0, source.value)
    if _fills(node):
        set_input(node, 2, source.encoding.values()[1])
    for result in node.outputs:
        after = conversion_like(dequantize, None, result.shape)
        graph.insert_after(node, after)
        result.replace_all_uses_with(after.outputs[0], replace_graph_outputs=True)
        after.replace_input_with(0, result)
        result.type = source.value.type
    return True


def _quantize_before(concat: ir.Node, quantize: ir.Node, graph: ir.Graph) -> ir.Value:
    for index, part in enumerate(concat.inputs):
        before = conversion_like(quantize, part, part.shape if part else None)
        graph.insert_before(concat, before)
        concat.replace_input_with(index, before.outputs[0])
        _drop_quantize(before, graph)
    concat.outputs[0].type = quantize.outputs[0].type
    return concat.outputs[0]


def _drop_quantize(node: ir.Node, graph: ir.Graph) -> bool:
    """Remove a QuantizeLinear whose result is there already, or can be joined from its parts'."""
    encoding, real, result = encoding_of(node, QUANTIZE), input_at(node, 0), node.outputs[0]
    if encoding is None or real is None:
        return False
    source, producer = encoded(real), real.producer()
    if source and source.encoding == encoding and not result.is_graph_output():
        same = source.value
    elif producer and is_a(producer, "Concat") and only_reader(real):
        same = _quantize_before(producer, node, graph)
    else:
        return False
    result.replace_all_uses_with(same, replace_graph_outputs=True)
    graph.remove(node, safe=True)
    return True


def _merge_twins(node: ir.Node, graph: ir.Graph) -> None:
    """Quantise a value once for all its readers. A node can stand only for its later twins."""
    encoding, real = encoding_of(node, QUANTIZE), node.inputs[0]
    for twin in real.consumers() if real and encoding else ():
        is_twin = (
            twin is not node and twin.graph is graph and encoding_of(twin, QUANTIZE) == encoding
        )
        is_later = is_twin and next(each for each in graph if each in (node, twin)) is node
        if is_later and not twin.outputs[0].is_graph_output():
            twin.outputs[0].replace_all_uses_with(node.outputs[0])
            graph.remove(twin, safe=True)


class CancelConversions(NodePass):
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        if not is_a(node, QUANTIZE):
            return _dequantize_after(node, graph)
        _merge_twins(node, graph)
        return _drop_quantize(node, graph)
