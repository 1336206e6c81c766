"""Reads how a QuantizeLinear or DequantizeLinear node encodes real numbers in 8 bits."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._passes.node_pass import constant_value, input_at
from opreg.interop.onnx._reading.graphs import constant, is_a, origins

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_FLOAT = ir.DataType.FLOAT
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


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


def conversion_like(node: ir.Node, source: ir.Value | None, shape: ir.Shape | None) -> ir.Node:
    """Make a node that converts another value in the same way. It is in no graph yet."""
    made = ir.Node("", node.op_type, [source, *node.inputs[1:]], list(node.attributes.values()))
    made.version, made.meta["origins"] = node.version, origins(node)
    made.outputs[0].type, made.outputs[0].shape = node.outputs[0].type, shape
    return made
