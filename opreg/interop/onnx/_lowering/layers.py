"""Conv, ConvTranspose and MatMul, with whatever the passes have fused into them, and Einsum.

A pass has already restated Gemm as a MatMul. An Einsum is taken as far as it is one too.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import DTypeError, ShapeError
from opreg.interop.onnx._lowering.axes import need_floats
from opreg.interop.onnx._lowering.elementwise.expressions import FLOATS, Chain, Term
from opreg.interop.onnx._lowering.recorder import Decline, Recorder, attributes_of
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Sizes, Tensor, broadcast_shape, inverse
from opreg.interop.onnx._lowering.windows import convolution_params, transposed_params
from opreg.interop.onnx._reading.graphs import FUSED
from opreg.interop.onnx._reading.protos import MICROSOFT

_FORMS = {
    "Conv": ("Convolution", convolution_params),
    "ConvTranspose": ("Deconvolution", transposed_params),
}


def finished_apart(recorder: Recorder, result: Tensor, residual: Tensor) -> Tensor:
    """Record a residual that broadcasts, and the layer's activation, as any Add and activation."""
    chain, activation = Chain(recorder), dict(recorder.node.meta.get("activation", {}))
    total = chain("add", Term.of(result), Term.of(residual))
    if name := activation.pop("activation", None):
        total = chain(name, total, *activation.values())
    return chain.whole(total)


def call_layer(
    recorder: Recorder,
    operator: str,
    inputs: dict[str, Tensor | None],
    params: dict[str, Any],
    order: Sizes,
    residual: Tensor | None,
) -> Tensor:
    """Record a layer whose result, transposed by `order`, is what the operator returns."""
    activation = recorder.node.meta.get("activation", {})
    if residual is not None:
        made = recorder.problem(operator, inputs, **params).output.shape
        if residual.ndim != len(order) or residual.transpose(order).shape != made:
            result = recorder.call(operator, inputs, **params).transpose(inverse(order))
            return finished_apart(recorder, result, residual)
        inputs = inputs | {"residual": residual.transpose(order)}
    return recorder.call(operator, inputs, **params, **activation).transpose(inverse(order))


@lowers(*_FORMS)
@lowers(*_FORMS, domain=FUSED)
def _convolution(
    recorder: Recorder,
    node: ir.Node,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    if not FLOATS.issuperset((data.dtype, weight.dtype)):
        got = f"{data.dtype} and {weight.dtype}"
        raise DTypeError(f"takes float16, bfloat16, float32, float64, got {got}")
    operator, translate = _FORMS[node.op_type]
    params = translate(attributes_of(node), data.shape, weight.shape)
    order = tuple(range(data.ndim))
    if node.meta.get("channels_last") or data.lies_channels_last:
        order, params = (0, *order[2:], 1), params | {"layout": "channels_last"}
    inputs = {"data": data.transpose(order), "weight": weight.transpose(order), "bias": bias}
    return call_layer(recorder, operator, inputs, params, order, residual)


@lowers("MatMul", domain=FUSED)
def by_one_matrix(
    recorder: Recorder,
    node: ir.Node,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    if not data.ndim or data.shape[-1] != weight.shape[0]:
        raise ShapeError(f"cannot multiply shape {data.shape} by {weight.shape}")
    # The rows are independent, so they are taken in the order in which they lie.
    order = (*(axis for axis in data.order if axis != data.ndim - 1), data.ndim - 1)
    inputs = {"data": data.transpose(order), "weight": weight.transpose((1, 0)), "bias": bias}
    return call_layer(recorder, "FullyConnected", inputs, {"flatten": False}, order, residual)


def product_shape(a: Tensor, b: Tensor) -> Sizes:
    """Return that of a product of matrices, or of stacks of them."""
    pairs = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if a.shape[-1] != b.shape[-2] or any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise ShapeError(f"cannot multiply shape {a.shape} by {b.shape}")
    return (*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1])


def _as_it_lies(x: Tensor) -> tuple[Tensor, bool]:
    """Return a factor that takes no copy if there is one, and whether it is transposed."""
    x = x.without_repeats(range(x.ndim - 2))
    turned = x.moveaxis(-1, -2)
    return (turned, True) if turned.is_dense and not x.is_dense else (x, False)


def matmul(recorder: Recorder, a: Tensor, b: Tensor) -> Tensor:
    if not (a.ndim and b.ndim):
        raise ShapeError(f"cannot multiply shape {a.shape} by {b.shape}")
    if b.ndim == 2 and b.size and b.is_known:
        return by_one_matrix(recorder, recorder.node, a, b)
    left = a if a.ndim > 1 else recorder.reshape(a, (1, a.size))
    right = b if b.ndim > 1 else recorder.reshape(b, (b.size, 1))
    *batch, rows, columns = product_shape(left, right)
    shape = (*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1))
    if not (a.size and b.size):
        return Tensor.of(np.zeros((), a.dtype)).broadcast_to(shape)
    (left, ta), (right, tb) = _as_it_lies(left), _as_it_lies(right)
    result = recorder.call("MatMul", {"a": left, "b": right}, transpose_a=ta, transpose_b=tb)
    return recorder.reshape(result.broadcast_to((*batch, rows, columns)), shape)


@lowers("MatMul")
def _matmul(recorder: Recorder, node: ir.Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind in "iu":
        raise Decline(f"the dtype {a.dtype}")
    return matmul(recorder, a, b)


@lowers("FusedMatMul", domain=MICROSOFT)
def _transposing(recorder: Recorder, node: ir.Node, a: Tensor, b: Tensor) -> Tensor:
    def moved(x: Tensor, name: str) -> Tensor:
        if x.ndim > 2 and node.attributes.get_int(f"transBatch{name}"):
            x = x.moveaxis(0, x.ndim - 2)
        is_transposed = x.ndim > 1 and node.attributes.get_int(f"trans{name}")
        return x.moveaxis(x.ndim - 1, x.ndim - 2) if is_transposed else x

    if "alpha" in node.attributes:
        raise Decline("the attribute alpha")
    return _matmul(recorder, node, moved(a, "A"), moved(b, "B"))


def _spelt_out(
    recorder: Recorder, node: ir.Node, operands: Sequence[Tensor]
) -> tuple[list[str], list[Tensor]]:
    """Return the letters of two operands and the result, and the operands to match them.

    Digits stand for the axes of a "...", along which the operands are broadcast together.
    """
    equation = node.attributes.get_string("equation", "").replace(" ", "")
    found = re.fullmatch(r"([a-zA-Z.]*),([a-zA-Z.]*)->([a-zA-Z.]*)", equation)
    if found is None or len(operands) != 2:
        raise Decline("an equation without two operands and a named result")
    spread, dotted = [*operands], {}
    for at, (x, word) in enumerate(zip(operands, found.groups(), strict=False)):
        if "..." in word and (count := x.ndim - len(word) + 3) >= 0:
            dotted[at] = slice(word.index("..."), word.index("...") + count)
    dots = broadcast_shape([operands[at].shape[axes] for at, axes in dotted.items()])
    for at, axes in dotted.items():
        shape = operands[at].shape
        before, own, after = shape[: axes.start], shape[axes], shape[axes.stop :]
        padded = (*before, *[1] * (len(dots) - len(own)), *own, *after)
        spread[at] = recorder.reshape(operands[at], padded).broadcast_to((*before, *dots, *after))
    return [word.replace("...", "0123456789"[: len(dots)]) for word in found.groups()], spread


def _of_nothing(node: ir.Node, operands: Sequence[Tensor]) -> Tensor:
    """Return the zeros that an empty operand gives. ONNX Runtime may crash on one."""
    zeros = [np.broadcast_to(np.int8(0), each.shape) for each in operands]
    try:
        shape = np.shape(np.einsum(node.attributes.get_string("equation", ""), *zeros))
    except ValueError as error:
        raise ShapeError(str(error)) from None
    return Tensor.of(np.zeros((), operands[0].dtype)).broadcast_to(shape)


@lowers("Einsum")
def _einsum(recorder: Recorder, node: ir.Node, *operands: Tensor) -> Tensor:
    if not all(each.size for each in operands):
        return _of_nothing(node, operands)
    words, (a, b) = _spelt_out(recorder, node, operands)
    (left, right, result), letters = words, "".join(words)
    need_floats(a, b)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=False))
    if (
        any(len(set(word)) < len(word) or "." in word for word in words)
        or any(letters.count(letter) == 1 for letter in letters)
        or (a.shape, b.shape) != tuple(tuple(map(sizes.get, word)) for word in (left, right))
    ):
        raise Decline("an equation that is no matrix product of these shapes")
    batch = [each for each in result if each in left and each in right]
    rows, summed = ([each for each in left if each not in word] for word in (right, result))
    columns = [each for each in right if each not in left]

    def matrices(x: Tensor, word: str, *parts: list[str]) -> Tensor:
        x = x.transpose([word.index(each) for part in (batch, *parts) for each in part])
        merged = [math.prod(sizes[each] for each in part) for part in parts]
        return recorder.reshape(x, [*x.shape[: len(batch)], *merged])

    pair = matrices(a, left, rows, summed), matrices(b, right, summed, columns)
    made = [*batch, *rows, *columns]
    product = recorder.reshape(matmul(recorder, *pair), [sizes[each] for each in made])
    return product.transpose([made.index(each) for each in result])
