"""The nodes that make a tensor from nothing, and those that only pass values on.

A sequence is a list here, which ONNX Runtime would copy whole for each node that touches it.
"""

import math
from typing import Any

import numpy as np

from opreg import ParamError
from opreg.extend import Array, check_fits
from opreg.interop.onnx._engine.host.table import computes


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
