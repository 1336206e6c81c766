"""Makes one node of a normalisation that an exporter has spelt as several.

Only the node that gives the result is replaced, by one that reads the original data. The nodes
before it are dropped as far as nothing else needs them, so an inner value may have other readers.
"""

import math
from typing import Any, NamedTuple

import onnx_ir as ir

from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS
from opreg.interop.onnx._lowering.elementwise.formulas import EPSILON
from opreg.interop.onnx._passes.editing import (
    Operand,
    absorb,
    is_shape_of,
    node_pass,
    operands_of,
    producer_of,
    restate_node,
    set_input,
)
from opreg.interop.onnx._reading.graphs import constant, is_a, only_reader


class _Normalization(NamedTuple):
    """The data, and `eps` with either `groups`, or `axes` and `center`."""

    data: Operand
    params: dict[str, Any]


def _number(value: Operand) -> float | None:
    """Return the value of a constant that is too small to change the shape of a result."""
    array = constant(value)
    return float(array.item()) if array is not None and array.shape in ((), (1,)) else None


def _base(value: Operand, power: float) -> Operand:
    """Return x if a value is x ** power, for a power of 2, 0.5, -0.5 or -1."""
    if not is_a(producer_of(value), "Pow", "Mul", "Sqrt", "Div", "Reciprocal"):
        return None
    base, exponent = operands_of(value, "Pow")
    if _number(exponent) == power:
        return base
    if power == 2:
        left, right = operands_of(value, "Mul")
        return left if left is right else None
    if power == 0.5:
        return operands_of(value, "Sqrt")[0]
    if power == -0.5:
        return _base(_base(value, -1), 0.5)
    one, divisor = operands_of(value, "Div")
    return divisor if _number(one) == 1 else operands_of(value, "Reciprocal")[0]


def _mean_of(value: Operand) -> tuple[Operand, list[int]]:
    """Return x and the axes, if a value is a mean of x over named axes, and keeps them."""
    (x, given), node = operands_of(value, "ReduceMean"), producer_of(value)
    if x is None or node is None or not node.attributes.get_int("keepdims", 1):
        return None, []
    array = constant(given)
    axes = list(node.attributes.get_ints("axes", ()) if array is None else array.ravel().tolist())
    return x if axes else None, axes


def _before_centring(value: Operand, axes: list[int]) -> Operand:
    """Return x if a value is x minus its mean over these axes."""
    x, mean = operands_of(value, "Sub")
    return x if _mean_of(mean) == (x, axes) else None


def _divided_by_root(top: Operand, under_root: Operand) -> _Normalization | None:
    """Recognise top / sqrt(mean(top ** 2) + eps), where top may have been centred."""
    if under_root is None:
        return None
    terms = operands_of(under_root, "Add")
    for variance, small in (terms, terms[::-1]):
        (square, axes), eps = _mean_of(variance), _number(small)
        squared = _base(square, 2)
        if squared is None or eps is None or not 0 <= eps < math.inf:
            continue
        x = _before_centring(top, axes)
        if x is not None and x is _before_centring(squared, axes):
            return _Normalization(x, {"axes": axes, "eps": eps, "center": True})
        if top is squared:
            return _Normalization(top, {"axes": axes, "eps": eps, "center": False})
    return None


def _has_shape_of(value: ir.Value, x: ir.Value) -> bool:
    """Say whether the result of a Reshape surely has the shape of x."""
    is_same = x.shape is not None and x.shape.is_static() and x.shape == value.shape
    return is_same or is_shape_of(operands_of(value, "Reshape")[1], x)


def _group_norm(result: ir.Value) -> _Normalization | None:
    """Recognise PyTorch's InstanceNormalization of (batch, groups, the rest) between Reshapes."""
    normalized = operands_of(result, "Reshape")[0]
    node = producer_of(normalized)
    if node is None or not is_a(node, "InstanceNormalization") or len(node.inputs) != 3:
        return None
    x, wanted = operands_of(node.inputs[0], "Reshape")
    sizes, scale, shift = map(constant, (wanted, *node.inputs[1:]))
    if x is None or sizes is None or scale is None or shift is None:
        return None
    eps, groups = node.attributes.get_float("epsilon", EPSILON), scale.size
    is_plain = (scale == 1).all() and not shift.any() and 0 <= eps < math.inf
    batch = x.shape[0] if x.shape else 0
    is_split = sizes.shape == (3,) and int(sizes[0]) in (0, batch) and sizes[1] == groups > 0
    if is_plain and is_split and _has_shape_of(result, x):
        return _Normalization(x, {"groups": groups, "eps": eps})
    return None


def _recognised(node: ir.Node) -> _Normalization | None:
    result = node.outputs[0]
    (top, bottom), (left, right) = operands_of(result, "Div"), operands_of(result, "Mul")
    return (
        _divided_by_root(top, _base(bottom, 0.5))
        or _divided_by_root(left, _base(right, -0.5))
        or _divided_by_root(right, _base(left, -0.5))
        or _group_norm(result)
    )


def _absorb_factor(node: ir.Node, op_type: str, place: int, graph: ir.Graph) -> None:
    """Take the constant of a following Mul or Add as an input."""
    result = node.outputs[0]
    if (reader := only_reader(result)) is None:
        return
    for other in operands_of(reader.outputs[0], op_type):
        if other is not None and other.const_value is not None and other.dtype == result.dtype:
            set_input(node, place, other)
            absorb(node, [reader], graph)


@node_pass
def fuse_normalizations(node: ir.Node, graph: ir.Graph) -> None:
    found = _recognised(node) if is_a(node, "Div", "Mul", "Reshape") else None
    dtype = found and found.data and found.data.dtype
    if found is None or not dtype or dtype.numpy() not in FLOATS:
        return
    node.meta["normalization"] = found.params
    restate_node(node, "Normalize", [found.data], graph)
    _absorb_factor(node, "Mul", 1, graph)
    _absorb_factor(node, "Add", 2, graph)
