"""Einsum and Attention, as far as they are made of matrix products."""

import math
import re
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from opreg import ShapeError
from opreg.interop.onnx._lowering.arguments import attributes_of
from opreg.interop.onnx._lowering.axes import need_floats
from opreg.interop.onnx._lowering.elementwise.expressions import Chain, Term, cast, widened
from opreg.interop.onnx._lowering.matmul import matmul
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.reducing import compute, softmax
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._reading.graphs import is_used

_PLAIN_ATTENTION = {"scale", "is_causal", "q_num_heads", "kv_num_heads"}
_UNUSED = {
    "softcap": 0,
    "qk_matmul_output_mode": 0,
    "left_window_size": -1,
    "right_window_size": -1,
}


def _subscripts(node: ir.Node, operands: Sequence[Tensor]) -> list[str]:
    """Return the letters of two operands and the result. Digits stand for the axes of a "..."."""
    equation = node.attributes.get_string("equation", "").replace(" ", "")
    found = re.fullmatch(r"([a-zA-Z.]*),([a-zA-Z.]*)->([a-zA-Z.]*)", equation)
    if found is None or len(operands) != 2:
        raise Decline("an equation without two operands and a named result")
    named = zip(operands, found.groups(), strict=False)
    dots = max((x.ndim - len(word) + 3 for x, word in named if "..." in word), default=0)
    return [word.replace("...", "0123456789"[: max(dots, 0)]) for word in found.groups()]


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
    left, right, result = words = _subscripts(node, operands)
    (a, b), letters = operands, "".join(words)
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
    product = recorder.reshape(matmul(recorder, node, *pair), [sizes[each] for each in made])
    return product.transpose([made.index(each) for each in result])


def _in_heads(recorder: Recorder, x: Tensor, heads: int | None) -> Tensor:
    """Return (batch, heads, tokens, features)."""
    if x.ndim == 4 and heads is None:
        return x
    if x.ndim != 3 or heads is None or heads < 1 or x.shape[2] % heads:
        raise Decline(f"shape {x.shape} for {heads} heads")
    return recorder.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)).moveaxis(2, 1)


def _bias(chain: Chain, node: ir.Node, scores: Tensor, mask: Tensor | None) -> Term | None:
    """Return what the masks add to the scores."""
    bias = None
    if mask is not None:
        if mask.shape[-1:] != scores.shape[-1:] or mask.dtype not in (bool, scores.dtype):
            raise Decline(f"a mask of {mask.dtype} and shape {mask.shape}")
        bias = Term.of(mask.broadcast_to(scores.shape))
        if mask.dtype == bool:
            bias = chain("log", chain.cast(bias, scores.dtype))
    if node.attributes.get_int("is_causal"):
        ahead = Term.of(Tensor.of(np.triu(np.full(scores.shape[2:], -np.inf, scores.dtype), 1)))
        bias = ahead if bias is None else chain("add", bias, ahead)
    return bias


@lowers("Attention")
def _attention(
    recorder: Recorder,
    node: ir.Node,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *cache: Tensor | None,
) -> Tensor:
    given, chain = attributes_of(node), Chain(recorder)
    need_floats(queries, keys, values)
    for name, value in given.items():
        if name not in _PLAIN_ATTENTION and value != _UNUSED.get(name):
            raise Decline(f"the attribute {name}")
    if any(cache) or any(map(is_used, node.outputs[1:])):
        raise Decline("a cache, or more than one output")
    dtype = queries.dtype
    queries, keys, values = (widened(recorder, each) for each in (queries, keys, values))
    mask = mask and widened(recorder, mask)
    q = _in_heads(recorder, queries, given.get("q_num_heads"))
    k, v = (_in_heads(recorder, each, given.get("kv_num_heads")) for each in (keys, values))
    (batch, heads, tokens, features), shared = q.shape, k.shape[1]
    if (
        not (shared and features)
        or heads % shared
        or k.shape[:3] != v.shape[:3]
        or k.shape[0] != batch
    ):
        raise Decline(f"inputs of shapes {q.shape}, {k.shape} and {v.shape}")

    def product(left: Tensor, right: Tensor) -> Tensor:
        """The heads that share their keys make the rows of one matrix."""
        left = recorder.reshape(left, (batch, shared, heads // shared * tokens, left.shape[3]))
        result = matmul(recorder, node, left, right)
        return recorder.reshape(result, (batch, heads, tokens, right.shape[3]))

    scaled = chain.tensor(chain("mul", Term.of(q), given.get("scale", features**-0.5)))
    scores = product(scaled.broadcast_to(q.shape), k.moveaxis(2, 3))
    if bias := _bias(chain, node, scores, mask):
        scores = chain.tensor(chain("add", Term.of(scores), bias)).broadcast_to(scores.shape)
    result = product(softmax(recorder, scores, [3]), v)
    if bias and mask:  # a query that may see no key gets zeros
        peaks = compute(recorder, lambda _, total, x: total("max", x), chain.tensor(bias), [3])
        is_blind = chain("equal", Term.of(peaks), -np.inf)
        result = chain.tensor(chain("where", is_blind, 0, Term.of(result))).broadcast_to(
            result.shape
        )
    result = cast(recorder, result, dtype)
    if queries.ndim == 4:
        return result
    return recorder.reshape(result.moveaxis(1, 2), (batch, tokens, heads * v.shape[3]))
