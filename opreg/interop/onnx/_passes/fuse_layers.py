"""The passes by which a layer takes over the Pad before it, and the scales and the sum after it."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.exactness import is_coarse
from opreg.extend import Array
from opreg.interop.onnx._passes.editing import (
    absorb,
    constant_value,
    input_at,
    is_layer,
    node_pass,
    set_input,
)
from opreg.interop.onnx._reading.graphs import FUSED, constant, is_a, is_used, only_reader, origins
from opreg.interop.onnx._reading.shelf import put_back


def _zero_pads(pad: ir.Node, rank: int, zero: np.ndarray) -> np.ndarray | None:
    """Return the amounts before and after each axis, if they are fixed and the fill is `zero`."""
    if any(value is not None and value.const_value is None for value in pad.inputs[1:]):
        return None
    amounts, fill, axes = (constant(input_at(pad, index)) for index in (1, 2, 3))
    amounts = np.array(pad.attributes.get_ints("pads", [])) if amounts is None else amounts
    axes = np.arange(rank) if axes is None else axes.ravel()
    fill = np.array(pad.attributes.get_float("value", 0)) if fill is None or not fill.size else fill
    is_zero = fill.size == zero.size == 1 and fill.item() == zero.item()
    is_valid = amounts.size == 2 * len(set(axes % rank)) == 2 * len(axes)
    if not (is_zero and is_valid and np.all((-rank <= axes) & (axes < rank))):
        return None
    if pad.attributes.get_string("mode", "constant") != "constant":
        return None
    pads = np.zeros((2, rank), np.int64)
    pads[:, axes] = amounts.reshape(2, -1)
    return pads


@node_pass
def fold_pads(node: ir.Node, graph: ir.Graph) -> None:
    """Move a Pad with zeros into the convolution that reads it."""
    if node.op_type not in ("Conv", "ConvDynamic", "QLinearConv"):
        return
    if is_a(node, "QLinearConv") or is_a(node, "QLinearConv", domain=FUSED):
        weight, zero = node.inputs[3], constant(node.inputs[2])
    else:
        is_float = is_a(node, "Conv") or is_a(node, "ConvDynamic", domain=FUSED)
        weight, zero = input_at(node, 1), np.zeros(()) if is_float else None
    padded = input_at(node, 0)
    if zero is None or padded is None or weight is None or weight.shape is None:
        return
    pad, rank = padded.producer(), len(weight.shape)
    if pad is None or not is_a(pad, "Pad") or pad.graph is not graph or rank < 3:
        return
    pads = _zero_pads(pad, rank, zero)
    own = node.attributes.get_ints("pads") or [0] * 2 * (rank - 2)
    if pads is None or pads[:, :2].any() or min(pads.min(), *own) < 0:
        return
    auto_pad = node.attributes.get_string("auto_pad") or "NOTSET"
    is_explicit = auto_pad == "NOTSET" or (auto_pad == "VALID" and not any(own))
    if len(own) != 2 * (rank - 2) or not is_explicit:
        return
    node.attributes.pop("auto_pad", None)
    node.attributes.add(ir.AttrInt64s("pads", (pads[:, 2:].ravel() + own).tolist()))
    node.replace_input_with(0, pad.inputs[0])
    node.meta["origins"] = [*origins(node), *origins(pad)]
    if not is_used(padded):
        graph.remove(pad, safe=True)


class Output(NamedTuple):
    """A layer's output: its fewest axes, its channel axis from the end, and its channels."""

    rank: int
    axis: int
    channels: int

    def per_channel(self, array: Array | None) -> Array | None:
        """Return a constant's value for each channel, if it differs along no other axis."""
        if array is None or array.ndim > self.rank:
            return None
        along = array.shape[self.axis] if array.ndim >= -self.axis else 1
        if array.size != along or along not in (1, self.channels):
            return None
        return np.broadcast_to(array.astype(np.float64).ravel(), self.channels)


def output_of(layer: ir.Node, weight: Array) -> Output:
    if layer.op_type.startswith("MatMul"):
        shape = layer.outputs[0].shape
        return Output(1 if shape is None else len(shape), -1, weight.shape[1])
    groups = layer.attributes.get_int("group", 1)
    channels = weight.shape[1] * groups if layer.op_type == "ConvTranspose" else len(weight)
    return Output(weight.ndim, 1 - weight.ndim, channels)


def _of_batch_norm(node: ir.Node, output: Output) -> tuple[Array, Array] | None:
    arrays = [constant(value) for value in node.inputs[1:]]
    vectors = [
        a.astype(np.float64) for a in arrays if a is not None and a.shape == (output.channels,)
    ]
    is_training = node.attributes.get_int("training_mode") or len(node.outputs) > 1
    if is_training or len(vectors) != 4 or output.rank + output.axis != 1:
        return None
    gain, shift, mean, variance = vectors
    scale = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    return scale, shift - mean * scale


def scale_and_shift(node: ir.Node, x: ir.Value, output: Output) -> tuple[Array, Array] | None:
    """Return s and t if the node computes x * s + t, with one of each for each channel."""
    if is_a(node, "BatchNormalization"):
        return _of_batch_norm(node, output)
    # Before opset 7, `axis` changed how the operands line up.
    if not is_a(node, "Add", "Sub", "Mul", "Div") or "axis" in node.attributes:
        return None
    is_first = node.inputs[0] is x
    other = output.per_channel(constant(node.inputs[1 if is_first else 0]))
    if other is None or (node.op_type == "Div" and not is_first):
        return None
    ones, zeros = np.ones_like(other), np.zeros_like(other)
    subtracted = (ones, -other) if is_first else (-ones, other)
    forms = {
        "Add": (ones, other),
        "Sub": subtracted,
        "Mul": (other, zeros),
        "Div": (1 / other, zeros),
    }
    return forms[node.op_type]


def _by_filter(layer: ir.Node, weight: Array) -> Array:
    """View the weight as (groups, filters, channels, taps)."""
    if layer.op_type == "MatMul":
        return weight.T[None, :, :, None]
    groups = layer.attributes.get_int("group", 1)
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return grouped if layer.op_type == "Conv" else grouped.swapaxes(1, 2)


def _scaled(layer: ir.Node, weight: Array, scale: Array, dtype: np.dtype[Any]) -> Array | None:
    """Return the weight times the scale, or None if a filter would lose digits to underflow."""
    if np.all(scale == 1):
        return weight
    wide = np.float64 if weight.dtype == np.float64 else np.float32
    product = weight.astype(wide, "K" if layer.op_type == "MatMul" else "C")
    filters = _by_filter(layer, product)
    filters *= scale.astype(wide).reshape(*filters.shape[:2], 1, 1)
    if dtype == np.float16:  # the one dtype whose range a real scale can leave
        largest = abs(filters).max((2, 3))
        if np.any((largest > 0) & (largest < np.finfo(np.float16).smallest_normal)):
            return None
    return product.astype(dtype, copy=False)


def _is_well_formed(layer: ir.Node, weight: Array) -> bool:
    """Leave a faulty node as it is, so that its own error is the one that the user sees."""
    groups = layer.attributes.get_int("group", 1)
    has_axes = layer.op_type == "MatMul" or weight.ndim > 2
    has_floats = weight.size > 0 and weight.dtype.kind not in "biu"
    return has_axes and has_floats and groups > 0 and len(weight) % groups == 0


def rounds(shift: Array, dtype: np.dtype[Any]) -> bool:
    """To add so large a number, and then subtract it, is a way to round."""
    return bool(np.abs(shift).max() >= 2.0 ** (ir.DataType.from_numpy(dtype).mantissa_bitwidth - 1))


def _fold_next(layer: ir.Node, graph: ir.Graph) -> bool:
    weight, reader = constant(layer.inputs[1]), only_reader(layer.outputs[0])
    if weight is None or reader is None or not _is_well_formed(layer, weight):
        return False
    output, given = output_of(layer, weight), input_at(layer, 2)
    bias = np.zeros(output.channels) if given is None else constant(given)
    found = scale_and_shift(reader, layer.outputs[0], output)
    if found is None or bias is None or bias.shape != (output.channels,):
        return False
    scale, shift = found
    # A float32 layer's weight may have been left in 16 bits.
    dtype = np.dtype(np.float32) if layer.outputs[0].dtype == ir.DataType.FLOAT else weight.dtype
    if rounds(shift, dtype):
        return False
    moved = bias.astype(np.float64) * scale
    shifted = (moved + shift).astype(dtype)
    is_exact = np.all(np.abs(np.frexp(scale)[0]) == 0.5) and np.all(shifted - moved == shift)
    if not is_exact and is_coarse(_by_filter(layer, weight)):
        return False
    if (scaled := _scaled(layer, weight, scale, dtype)) is None:
        return False
    # A product that overflows in the weight alone might not have done so in the result.
    if not (np.isfinite(shifted).all() and (scaled is weight or np.isfinite(scaled).all())):
        return False
    if scaled is not weight:
        set_input(layer, 1, constant_value(scaled))
        put_back([weight])
    set_input(layer, 2, constant_value(shifted))
    absorb(layer, [reader], graph)
    return True


@node_pass
def fold_scales(node: ir.Node, graph: ir.Graph) -> None:
    """Move each BatchNormalization, Mul, Div, Add or Sub of constants into the weight and the bias.

    A weight of whole numbers or sixteenths often has exact sums, which a scale such as 1/49 would
    spoil. It takes only powers of two, and only a shift that adds to its bias exactly.
    """
    if is_layer(node):
        with np.errstate(all="ignore"):
            while _fold_next(node, graph):
                pass


def _surely_differ(left: ir.Shape | None, right: ir.Shape | None) -> bool:
    if left is None or right is None:
        return False
    pairs = zip(left, right, strict=False)
    return len(left) != len(right) or any(
        (a == 1) != (b == 1) and int is type(a) is type(b) for a, b in pairs
    )


@node_pass
def fuse_residuals(node: ir.Node, graph: ir.Graph) -> None:
    """Make the sum of a layer's output and another value the layer's `residual`.

    The sizes may be unknown here. If the other value broadcasts, the lowering adds it apart.
    """
    operands = [*filter(None, node.inputs)] if is_a(node, "Add", "Sum") else []
    if len(set(operands)) != 2 or len(node.inputs) != 2:
        return
    if "axis" in node.attributes or _surely_differ(*(value.shape for value in operands)):
        return
    for result, residual in (operands, operands[::-1]):
        layer = result.producer()
        if layer and is_layer(layer) and input_at(layer, 3) is None and only_reader(result):
            # The layer moves to the sum's place, where the residual has been computed.
            graph.remove(layer)
            graph.insert_before(node, layer)
            set_input(layer, 3, residual)
            absorb(layer, [node], graph)
            return
    return
