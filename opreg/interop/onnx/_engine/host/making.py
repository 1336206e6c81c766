"""The nodes that make a tensor from nothing or at random, and those that only pass values on.

A sequence is a list here, which ONNX Runtime would copy whole for each node that touches it. Draws
are made here where ONNX Runtime is not asked, since the reference code would repeat a seeded one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import ParamError
from opreg.extend import Array, check_fits
from opreg.interop.onnx._engine.host.fallbacks import NARROW
from opreg.interop.onnx._engine.host.table import Random, computes


@computes("Range")
def _range(start: Array, limit: Array, delta: Array) -> Any:
    first, last, step = (each.item() for each in (start, limit, delta))
    if not step:
        raise ParamError("delta cannot be 0")
    is_whole = start.dtype.kind in "iu"
    count = -((first - last) // step) if is_whole else math.ceil((last - first) / step)
    check_fits(count * 8)
    steps = np.arange(max(count, 0), dtype=np.int64 if is_whole else np.float64)
    if (first, step) != (0, 1):
        steps *= step
        steps += first
    return steps.astype(start.dtype, copy=False)


@computes("Identity", "Optional")
def _same(x: Any = None, *, type: Any = None) -> Any:
    return x


@computes("OptionalHasElement")
def _has_element(x: Any = None) -> Array:
    return np.array(x is not None)


@computes("OptionalGetElement")
def _element(x: Any) -> Any:
    if x is None:
        raise ParamError("the optional is empty")
    return x


@computes("SequenceEmpty", "SequenceConstruct")
def _listed(*tensors: Array, dtype: int = 1) -> list[Array]:
    return list(tensors)


@computes("SequenceLength")
def _length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


def _place(position: Array, sequence: list[Array], last: int) -> int:
    if not -len(sequence) <= (at := int(position.item())) <= last:
        raise ParamError(f"position {at} is out of range for a sequence of {len(sequence)}")
    return at


@computes("SequenceAt")
def _tensor_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_place(position, sequence, len(sequence) - 1)]


@computes("SequenceInsert")
def _inserted(sequence: list[Array], x: Array, position: Array | None = None) -> list[Array]:
    at = len(sequence) if position is None else _place(position, sequence, len(sequence))
    return [*sequence[:at], x, *sequence[at:]]


def _is_narrow(node: ir.Node) -> bool:
    return node.attributes.get_int("dtype") in NARROW


def _is_noise(node: ir.Node) -> bool:
    """With a seed, the numbers should be ONNX Runtime's. A voice's noise has none."""
    return node.op_type == "RandomNormalLike" and "seed" not in node.attributes


def _dtype(like: Array | None, code: int | None) -> np.dtype[Any]:
    return like.dtype if like is not None and not code else ir.DataType(code or 1).numpy()


@computes("RandomNormal", "RandomNormalLike", when=lambda n: _is_narrow(n) or _is_noise(n))
def _normal(
    like: Array | None = None,
    *,
    random: Random,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Array:
    drawn = random().normal(mean, scale, shape if like is None else like.shape)
    return np.asarray(drawn, _dtype(like, dtype))


@computes("RandomUniform", "RandomUniformLike", when=_is_narrow)
def _uniform(
    like: Array | None = None,
    *,
    random: Random,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Array:
    drawn = random().uniform(low, high, shape if like is None else like.shape)
    return np.asarray(drawn, _dtype(like, dtype))


@computes("Dropout")
def _dropout(
    x: Array, ratio: Array | None, training_mode: Array, *, random: Random
) -> tuple[Array, Array]:
    """In training mode. ONNX's own tests expect NumPy's draws."""
    share = 0.5 if ratio is None else ratio.item()
    if not 0 <= share < 1:
        raise ParamError(f"ratio is at least 0 and under 1, got {share}")
    kept = np.asarray(random().uniform(0, 1, x.shape) >= share)
    return np.asarray(x * (kept / (1 - share)), x.dtype), kept
