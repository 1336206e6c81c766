"""Puts a layer's quantised weight and bias into the form that the 8-bit operators take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._passes.editing import constant_value, input_at, node_pass
from opreg.interop.onnx._passes.quantized.conversions import DEQUANTIZE, is_bytes, scales_and_zeros
from opreg.interop.onnx._reading.graphs import FUSED, constant, is_a, is_one_number


class Stored(NamedTuple):
    """A constant that is dequantised. `scales` and `zeros` broadcast against `numbers`."""

    numbers: Array
    scales: Array
    zeros: Array


def _stored(value: ir.Value | None) -> Stored | None:
    node = value.producer() if value else None
    if node and is_a(node, "Transpose") and (inner := _stored(node.inputs[0])):
        order = node.attributes.get_ints("perm") or range(inner.numbers.ndim)[::-1]
        is_valid = sorted(order) == list(range(inner.numbers.ndim))
        return Stored(*(each.transpose(order) for each in inner)) if is_valid else None
    if node is None or not is_a(node, DEQUANTIZE):
        return None
    numbers, found = constant(node.inputs[0]), scales_and_zeros(node)
    if numbers is None or found is None:
        return None
    shape, axis, count = [1] * numbers.ndim, node.attributes.get_int("axis", 1), found[0].size
    if count != 1:
        if not -numbers.ndim <= axis < numbers.ndim or numbers.shape[axis] != count:
            return None
        shape[axis] = count
    return Stored(numbers, *(each.reshape(shape) for each in found))


def real_constant(value: ir.Value | None) -> Array | None:
    """Return a float constant in float64, whether or not it is stored quantised."""
    if stored := _stored(value):
        real: Array = (stored.numbers.astype(float) - stored.zeros.astype(float)) * stored.scales
        return real
    array = constant(value)
    return array.astype(float) if array is not None and array.dtype == np.float32 else None


class Filters(NamedTuple):
    """A weight with its filters on the first axis, and a scale and a zero point for each."""

    numbers: Array
    scales: Array
    zeros: Array


def filters_of(value: ir.Value | None, axis: int) -> Filters | None:
    """Return an 8-bit weight whose scales vary along no other axis than that of its filters."""
    stored = _stored(value)
    if stored is None or stored.numbers.ndim < 2 or not stored.numbers.size:
        return None
    numbers, scales, zeros = (np.moveaxis(each, axis, 0) for each in stored)
    if not is_bytes(numbers) or scales.size != len(scales):
        return None
    return Filters(numbers, *(np.resize(each, len(numbers)) for each in (scales, zeros)))


def whole_bias(bias: Array, data_scale: float, filters: Filters) -> Array | None:
    """Count a real bias in steps of the sums, if that fits int32."""
    steps = np.rint(bias / (np.float32(data_scale) * filters.scales))
    return steps.astype(np.int32) if np.all(np.abs(steps) < 2**31) else None


def by_phase(
    filters: Filters, groups: int, strides: Sequence[int], dilations: Sequence[int]
) -> Filters:
    """Turn the filters of a ConvTranspose into those of a convolution without a stride.

    With a stride of 2, the even outputs see only the even taps, and the odd ones the odd taps. So
    each filter becomes one for each such phase. The new order is (group, phases, filter).
    """
    count, channels, *kernel = filters.numbers.shape
    rank = len(kernel)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    pairs = [(-(-span // stride), stride) for span, stride in zip(spans, strides, strict=True)]
    spread = np.empty((count, channels, *map(math.prod, pairs)), filters.numbers.dtype)
    spread.T[...] = filters.zeros
    spread[:, :, *map(slice, [0] * rank, spans, dilations)] = filters.numbers
    split = spread.reshape(count, groups, channels // groups, *(n for pair in pairs for n in pair))
    taps, phases = range(3, split.ndim, 2), range(4, split.ndim, 2)
    numbers = np.flip(split, tuple(taps)).transpose(1, *phases, 0, 2, *taps)
    numbers = numbers.reshape(-1, *numbers.shape[rank + 2 :])
    return Filters(numbers, *(np.resize(each, len(numbers)) for each in filters[1:]))


def integer_weight(node: ir.Node) -> tuple[Array, Array] | None:
    """Return the weight and its zero points, of a ConvInteger or MatMulInteger that is a layer."""
    if not is_a(node, "ConvInteger", "MatMulInteger"):
        return None
    weight, weight_zero = input_at(node, 1), input_at(node, 3)
    weights, zeros = constant(weight), constant(weight_zero) if weight_zero else np.zeros(())
    if weights is None or zeros is None:
        return None
    is_product = node.op_type == "MatMulInteger"
    has_rank = weights.ndim == 2 if is_product else weights.ndim > 2
    if not has_rank or not is_bytes(weights) or not weights.size:
        return None
    fits = zeros.ndim <= 1 and zeros.size in (1, weights.shape[-is_product])
    return (weights, zeros) if fits else None


@node_pass
def centre_integer_weights(node: ir.Node, graph: ir.Graph) -> None:
    """Take the zero points off the weights of such layers, as `IntegerConvolution` wants them."""
    found, data_zero = integer_weight(node), input_at(node, 2)
    if found is None or (data_zero and not is_one_number(data_zero)):
        return
    weights, zeros = found
    if zeros.any():
        zeros = zeros if weights.ndim == 2 else zeros.reshape(-1, *[1] * (weights.ndim - 1))
        node.replace_input_with(1, constant_value(np.subtract(weights, zeros, dtype=np.int16)))
    node.domain = FUSED
    node.resize_inputs(3)
