"""The nodes that make a tensor from nothing, and those that pass on a value of any kind."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg._errors import ParamError
from opreg._problem import Array
from opreg.interop.onnx._host.table import computes


@computes("ConstantOfShape")
def _filled(shape: Array, *, value: ir.TensorProtocol | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.numpy().reshape(())
    return np.full(shape.tolist(), fill, fill.dtype)


@computes("Range")
def _range(start: Array, limit: Array, delta: Array) -> Any:
    first, last, step = (each.item() for each in (start, limit, delta))
    if not step:
        raise ParamError("delta cannot be 0")
    if start.dtype.kind in "iu":
        return np.arange(first, last, step, dtype=start.dtype)
    count = math.ceil((last - first) / step)
    return (first + step * np.arange(count, dtype=np.float64)).astype(start.dtype)


@computes("RandomNormalLike")
def _normal_like(
    x: Array, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0
) -> Array:
    """With a seed, it is left to the reference code, so that the numbers are the same as there."""
    drawn = np.random.default_rng().normal(mean, scale, x.shape)
    return drawn.astype(x.dtype if dtype is None else ir.DataType(dtype).numpy())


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


@computes("SequenceEmpty")
def _no_tensors(*, dtype: int = 1) -> list[Array]:
    return []


@computes("SequenceInsert")
def _inserted(sequence: list[Array], x: Array, position: Array | None = None) -> list[Array]:
    """The reference code puts a tensor first when its position is the length of the sequence."""
    at = len(sequence) if position is None else position.item()
    if abs(at) > len(sequence):
        raise ParamError(f"position {at} is out of range for a sequence of {len(sequence)}")
    return [*sequence[:at], x, *sequence[at:]]
