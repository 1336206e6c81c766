"""Reads how QuantizeLinear and DequantizeLinear encode real numbers, and moves those nodes."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._lowering.elementwise.formulas import FORMULAS
from opreg.interop.onnx._passes.editing import constant_value, input_at, node_pass, set_input
from opreg.interop.onnx._reading.graphs import constant, is_a, only_reader, origins

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_FLOAT = ir.DataType.FLOAT
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)
_MOVERS = (
    *("DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "GlobalMaxPool"),
)


class Encoding(NamedTuple):
    """One scale and zero point for a whole tensor: the byte q stands for (q - zero) * scale."""

    scale: float
    zero: int
    dtype: np.dtype[Any]

    def values(self) -> list[ir.Value]:
        """Return the scale and the zero point, as a node's inputs."""
        arrays = np.array(self.scale, np.float32), np.array(self.zero, self.dtype)
        return [*map(constant_value, arrays)]


def scales_and_zeros(node: ir.Node) -> tuple[Array, Array] | None:
    """Return them flat, if they are fixed and valid, and the node's real numbers are float32."""
    is_quantize = node.op_type == QUANTIZE
    whole, real = (node.outputs[0], node.inputs[0])[:: 1 if is_quantize else -1]
    if not (whole and whole.dtype and real and real.dtype == _FLOAT):
        return None
    scales, given = constant(node.inputs[1]), input_at(node, 2)
    if scales is None or scales.dtype != np.float32 or scales.ndim > 1:
        return None
    zeros = np.zeros(scales.shape, whole.dtype.numpy()) if given is None else constant(given)
    if zeros is None or (zeros.size, zeros.dtype) != (scales.size, whole.dtype.numpy()):
        return None
    if node.attributes.get_int("block_size") or node.attributes.get_int("precision", 0) > _FLOAT:
        return None
    return (scales.ravel(), zeros.ravel()) if np.all((scales > 0) & (scales < np.inf)) else None


def is_bytes(array: Array) -> bool:
    return ir.DataType.from_numpy(array.dtype) in _BYTES


def encoding_of(node: ir.Node | None, op_type: str) -> Encoding | None:
    """Return None unless the node is of that type, with one fixed scale for int8 or uint8."""
    found = scales_and_zeros(node) if node and is_a(node, op_type) else None
    if found is None or found[0].size != 1 or not is_bytes(found[1]):
        return None
    return Encoding(found[0].item(), found[1].item(), found[1].dtype)


class Encoded(NamedTuple):
    """The 8-bit value from which a float one is dequantised."""

    value: ir.Value
    encoding: Encoding

    def values(self) -> list[ir.Value]:
        return [self.value, *self.encoding.values()]


def encoded(value: ir.Value | None) -> Encoded | None:
    node = value.producer() if value else None
    encoding = encoding_of(node, DEQUANTIZE)
    source = node.inputs[0] if node and encoding else None
    return Encoded(source, encoding) if source and encoding else None


def _conversion_like(node: ir.Node, source: ir.Value | None, shape: ir.Shape | None) -> ir.Node:
    """Make a node that converts another value in the same way. It is in no graph yet."""
    made = ir.Node("", node.op_type, [source, *node.inputs[1:]], list(node.attributes.values()))
    made.version, made.meta["origins"] = node.version, origins(node)
    made.outputs[0].type, made.outputs[0].shape = node.outputs[0].type, shape
    return made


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


def _dequantize_after(node: ir.Node, graph: ir.Graph) -> None:
    real = input_at(node, 0)
    source, dequantize = encoded(real), real.producer() if real else None
    if source is None or dequantize is None or not _only_picks(node):
        return
    if source.value.const_value is not None and not is_a(node, "Gather"):
        return  # a weight, which its layer must still find
    node.replace_input_with(0, source.value)
    if _fills(node):
        set_input(node, 2, source.encoding.values()[1])
    for result in node.outputs:
        after = _conversion_like(dequantize, None, result.shape)
        graph.insert_after(node, after)
        result.replace_all_uses_with(after.outputs[0], replace_graph_outputs=True)
        after.replace_input_with(0, result)
        result.type = source.value.type


def _quantize_before(concat: ir.Node, quantize: ir.Node, graph: ir.Graph) -> ir.Value:
    for index, part in enumerate(concat.inputs):
        before = _conversion_like(quantize, part, part.shape if part else None)
        graph.insert_before(concat, before)
        concat.replace_input_with(index, before.outputs[0])
        _drop_quantize(before, graph)
    concat.outputs[0].type = quantize.outputs[0].type
    return concat.outputs[0]


def _drop_quantize(node: ir.Node, graph: ir.Graph) -> None:
    """Remove a QuantizeLinear whose result is there already, or can be joined from its parts'."""
    encoding, real, result = encoding_of(node, QUANTIZE), input_at(node, 0), node.outputs[0]
    if encoding is None or real is None:
        return
    source, producer = encoded(real), real.producer()
    if source and source.encoding == encoding and not result.is_graph_output():
        same = source.value
    elif producer and is_a(producer, "Concat") and only_reader(real):
        same = _quantize_before(producer, node, graph)
    else:
        return
    result.replace_all_uses_with(same, replace_graph_outputs=True)
    graph.remove(node, safe=True)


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


@node_pass
def cancel_conversions(node: ir.Node, graph: ir.Graph) -> None:
    """Bring conversions together around the nodes that only move data, and drop those that cancel.

    For example, DequantizeLinear, MaxPool, QuantizeLinear first becomes MaxPool, DequantizeLinear,
    QuantizeLinear. If the two have one encoding, only the MaxPool is left. No result changes.
    """
    if is_a(node, QUANTIZE):
        _merge_twins(node, graph)
        _drop_quantize(node, graph)
    else:
        _dequantize_after(node, graph)


@node_pass
def unshare_dequantize(node: ir.Node, graph: ir.Graph) -> None:
    """Give each elementwise reader of a DequantizeLinear its own, so that it reads the bytes."""
    for index, value in enumerate(node.inputs if is_a(node, *FORMULAS) else ()):
        shared = value.producer() if value else None
        if value and shared and is_a(shared, DEQUANTIZE) and not only_reader(value):
            own = _conversion_like(shared, shared.inputs[0], value.shape)
            graph.insert_before(node, own)
            node.replace_input_with(index, own.outputs[0])
