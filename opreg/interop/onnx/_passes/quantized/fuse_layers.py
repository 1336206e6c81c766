"""Makes one node of a layer that reads dequantised bytes and whose result is quantised again.

Its inputs are those of `QuantizedConvolution`, in order. A QuantizeLinear between a layer and a sum
keeps its rounding when that sum is fused, since its saturation may do the work of a Relu or a Clip.
"""

import copy
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._passes.editing import (
    absorb,
    constant_value,
    input_at,
    node_pass,
    set_inputs,
)
from opreg.interop.onnx._passes.fuse_activations import activation_after
from opreg.interop.onnx._passes.quantized.conversions import (
    DEQUANTIZE,
    QUANTIZE,
    Encoded,
    Encoding,
    encoded,
    encoding_of,
)
from opreg.interop.onnx._passes.quantized.weights import (
    Filters,
    by_phase,
    filters_of,
    real_constant,
    whole_bias,
)
from opreg.interop.onnx._reading.graphs import is_a, only_reader

_POOLS = ("AveragePool", "GlobalAveragePool")
_MAX_PHASES = 1024  # times the dilations. It bounds how much larger the filters become
_MAX_BIAS_ERROR = 1 / 16  # in steps of the result


class _Tail:
    """The nodes after a layer that it takes over, one by one."""

    def __init__(self, layer: ir.Node) -> None:
        self.value = layer.outputs[0]
        self.nodes: list[ir.Node] = []
        self.bias_error = 0.0  # from rounding a real bias to steps of the sums

    def take(self) -> None:
        self.nodes = [*self.nodes, *self.value.consumers()]
        self.value = self.nodes[-1].outputs[0]

    def addend(self) -> ir.Value | None:
        """Return what the next node adds, if it is a sum."""
        node = only_reader(self.value)
        if node is None or not is_a(node, "Add") or node.attributes:
            return None
        return next((each for each in node.inputs if each is not self.value), None)

    def take_bias(self, count: int) -> Array | None:
        """Take a sum with one constant for each column of a product."""
        bias, rank = real_constant(self.addend()), len(self.value.shape or [count])
        if bias is None or bias.ndim > rank or bias.shape[-1:] != (count,) or bias.size != count:
            return None
        self.take()
        return bias.ravel()

    def take_residual(self) -> Encoded | None:
        """Take a sum with dequantised bytes that are known to have the result's shape."""
        other, shape = self.addend(), self.value.shape
        if other is None or shape is None or shape.has_unknown_dim() or other.shape != shape:
            return None
        if residual := encoded(other):
            self.take()
        return residual

    def take_rounding(self, graph: ir.Graph) -> Encoding | None:
        """Take a conversion to bytes and back, if a sum and then bytes again follow."""
        ahead, encoding = copy.copy(self), encoding_of(only_reader(self.value), QUANTIZE)
        if encoding is None:
            return None
        ahead.take()
        if encoding_of(only_reader(ahead.value), DEQUANTIZE) != encoding:
            return None
        ahead.take()
        if not ahead.take_residual():
            return None
        ahead.take_activation(graph)
        if not encoding_of(only_reader(ahead.value), QUANTIZE):
            return None
        self.take()
        self.take()
        return encoding

    def take_activation(self, graph: ir.Graph) -> dict[str, Any]:
        nodes, activation = activation_after(self.value, graph)
        self.nodes = [*self.nodes, *nodes]
        self.value = nodes[-1].outputs[0] if nodes else self.value
        return activation


def _is_plain_average(node: ir.Node) -> bool:
    """Say whether each window of a pooling divides by the same number."""
    attributes = node.attributes
    is_same = (attributes.get_string("auto_pad") or "").startswith("SAME")
    is_padded = is_same or any(attributes.get_ints("pads") or ())
    counts_all = attributes.get_int("count_include_pad") or not is_padded
    return bool(counts_all) and not attributes.get_int("ceil_mode")


def _transposed(
    node: ir.Node, filters: Filters, bias: Array | None
) -> tuple[Filters, Array | None] | None:
    """Restate the constants of a ConvTranspose by phase, or return None if the node is odd."""
    count, channels, *kernel = filters.numbers.shape
    groups, ones = node.attributes.get_int("group", 1), [1] * len(kernel)
    strides, dilations = (
        node.attributes.get_ints(name) or ones for name in ("strides", "dilations")
    )
    steps = (*strides, *dilations)
    if len(strides) != len(kernel) or len(dilations) != len(kernel) or min(groups, *steps) < 1:
        return None
    has_odd_bias = bias is not None and bias.shape != (groups * count,)
    if channels % groups or math.prod(steps) > _MAX_PHASES or has_odd_bias:
        return None
    if bias is not None:
        bias = np.tile(bias.reshape(groups, count), math.prod(strides)).ravel()
    return by_phase(filters, groups, strides, dilations), bias


def _constants(node: ir.Node, tail: _Tail, data_scale: float) -> list[Array | None] | None:
    """Return the weight, its scales, its zero points and the bias, if the layer has them."""
    is_product, given = is_a(node, "MatMul"), input_at(node, 2)
    filters, bias = filters_of(node.inputs[1], 0 if is_a(node, "Conv") else 1), real_constant(given)
    if filters is None or is_product != (filters.numbers.ndim == 2) or (given and bias is None):
        return None
    if is_product:
        bias = tail.take_bias(len(filters.numbers))
    elif is_a(node, "ConvTranspose"):
        restated = _transposed(node, filters, bias)
        if restated is None:
            return None
        node.meta["weight_shape"] = filters.numbers.swapaxes(0, 1).shape
        filters, bias = restated
    if bias is None:
        return [*filters, None]
    whole = whole_bias(bias, data_scale, filters) if bias.shape == filters.scales.shape else None
    if whole is None:
        return None
    tail.bias_error = np.abs(whole * (np.float32(data_scale) * filters.scales) - bias).max()
    return [*filters, whole]


@node_pass
def fuse_quantized_layers(node: ir.Node, graph: ir.Graph) -> None:
    is_pool = is_a(node, *_POOLS) and _is_plain_average(node)
    is_layer = is_pool or is_a(node, "Conv", "ConvTranspose", "MatMul")
    data = encoded(node.inputs[0]) if is_layer else None
    if data is None:
        return
    tail = _Tail(node)
    arrays = [None] * 4 if is_pool else _constants(node, tail, data.encoding.scale)
    may_add = is_a(node, "Conv", "MatMul")
    own = tail.take_rounding(graph) if may_add else None
    residual = tail.take_residual() if may_add else None
    activation = {} if is_pool else tail.take_activation(graph)
    result = encoding_of(only_reader(tail.value), QUANTIZE)
    if (
        arrays is None
        or result is None
        or tail.bias_error > _MAX_BIAS_ERROR * (own or result).scale
    ):
        return
    tail.take()
    # The layer moves to the end of its tail, where the residual has been computed.
    graph.remove(node)
    graph.insert_before(tail.nodes[-1], node)
    absorb(node, tail.nodes, graph)
    *weight, bias = (None if each is None else constant_value(each) for each in arrays)
    inputs = [*data.values(), *weight, *result.values(), bias]
    later = (value for each in (residual, own) if each for value in each.values())
    set_inputs(node, [*inputs, *later])
    node.op_type, node.meta["activation"] = f"QLinear{node.op_type}", activation
    node.outputs[0].type = tail.value.type
