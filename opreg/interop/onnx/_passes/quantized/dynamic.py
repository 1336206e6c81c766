"""Makes one node of a dynamically quantised layer, from its float data to its float result.

    bytes, scale, zero = DynamicQuantizeLinear(x)
    y = Cast(MatMulInteger(bytes, weight, zero, weight_zero)) * scale * weight_scale + bias

The factors may come in any order and grouping. The new node's inputs are those of a float layer,
whose passes add the residual and the activation, and then the weight's scale and zero point.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._passes.editing import (
    absorb,
    constant_value,
    drop_unread,
    input_at,
    node_pass,
    operands_of,
    producer_of,
    set_inputs,
)
from opreg.interop.onnx._passes.fuse_layers import Output, output_of, rounds, scale_and_shift
from opreg.interop.onnx._passes.quantized.weights import integer_weight
from opreg.interop.onnx._reading.graphs import constant, is_a, only_reader, origins

_DEEPEST = 3  # Muls within one operand of another
_SINGLE = np.dtype(np.float32)


class _Affine(NamedTuple):
    """sums * factor * scale**power + shift, where `scale` is the data's."""

    factor: Array
    shift: Array
    power: int = 0


def _factors(value: ir.Value | None, depth: int = 0) -> Iterator[ir.Value | None]:
    left, right = operands_of(value, "Mul")
    if left is None or depth >= _DEEPEST:
        yield value
    else:
        yield from _factors(left, depth + 1)
        yield from _factors(right, depth + 1)


def _through(
    node: ir.Node, x: ir.Value, known: _Affine, scale: ir.Value, output: Output
) -> _Affine | None:
    """Return what a node makes of x, if it keeps that form and float32 holds its numbers."""
    if len(node.inputs) < 2 or [*node.inputs].count(x) != 1:
        return None
    if found := scale_and_shift(node, x, output):
        factor, shift = found
    elif is_a(node, "Mul") and not known.shift.any():
        factors = [*_factors(node.inputs[node.inputs[0] is x])]
        others = [output.per_channel(constant(each)) for each in factors if each is not scale]
        numbers = [each for each in others if each is not None]
        if len(numbers) < len(others):
            return None
        known = known._replace(power=known.power + len(factors) - len(others))
        factor, shift = np.prod(numbers, 0), np.zeros(())
    else:
        return None
    made = _Affine(known.factor * factor, known.shift * factor + shift, known.power)
    sizes = abs(made.factor[made.factor != 0])
    fits = np.all((sizes >= np.finfo(_SINGLE).tiny) & (sizes <= np.finfo(_SINGLE).max))
    is_plain = fits and np.isfinite(made.shift).all() and not rounds(shift, _SINGLE)
    return made if is_plain and made.power <= 1 else None


@node_pass
def fuse_dynamic_layers(node: ir.Node, graph: ir.Graph) -> None:
    found, quantize = integer_weight(node), producer_of(input_at(node, 0))
    if not (found and quantize and is_a(quantize, "DynamicQuantizeLinear")):
        return
    if len(quantize.outputs) != 3 or [*node.inputs[0:3:2]] != [*quantize.outputs[::2]]:
        return
    cast, output = only_reader(node.outputs[0]), output_of(node, found[0])
    if not (cast and is_a(cast, "Cast") and cast.attributes.get_int("to") == ir.DataType.FLOAT):
        return
    known, taken = _Affine(np.ones(output.channels), np.zeros(output.channels)), [cast]
    with np.errstate(all="ignore"):
        while (reader := only_reader(x := taken[-1].outputs[0])) and (
            made := _through(reader, x, known, quantize.outputs[1], output)
        ):
            known, taken = made, [*taken, reader]
    if known.power != 1:
        return
    given = [node.inputs[0], *(value for each in taken for value in each.inputs)]
    spare = [value for value in given if producer_of(value) not in taken]
    bias = constant_value(known.shift.astype(_SINGLE)) if known.shift.any() else None
    scales = constant_value(known.factor.astype(_SINGLE))
    set_inputs(node, [quantize.inputs[0], node.inputs[1], bias, None, scales, input_at(node, 3)])
    absorb(node, taken, graph)
    node.op_type = node.op_type.replace("Integer", "Dynamic")
    node.outputs[0].type = ir.TensorType(ir.DataType.FLOAT)
    dropped = [each for value in spare for each in drop_unread(value, graph)]
    node.meta["origins"] = [*origins(node), *dropped]
