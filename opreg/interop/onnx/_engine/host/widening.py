"""Computes in float32 for an engine that lacks the 16-bit floats, or that would sum in them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opreg.interop.onnx._engine.host.excerpt import Excerpt
from opreg.interop.onnx._engine.host.runner import quietly
from opreg.interop.onnx._reading.graphs import is_a

NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def wide_types(excerpt: Excerpt, types: Sequence[onnx.TypeProto]) -> list[onnx.TypeProto]:
    """Return the types in which to give one node its inputs."""
    if is_a(excerpt.nodes[0], "BitCast"):
        return list(types)
    wide = onnx.helper.make_tensor_type_proto(ir.DataType.FLOAT, None)
    return [wide if each.tensor_type.elem_type in NARROW else each for each in types]


def _typed(result: Any, code: int | None, narrow: int | None) -> Any:
    """Give a result the dtype that ONNX specifies. The reference code does not always."""
    if isinstance(result, list):
        return [_typed(each, code, narrow) for each in result]
    if result is None or isinstance(result, dict):
        return result
    array = np.asarray(result)
    if array.dtype.kind in "OU":
        return array.astype(object)
    code = code or (narrow if array.dtype == np.float32 else None)
    return array.astype(ir.DataType(code).numpy(), copy=False) if code else array


def widened(
    compute: Callable[..., tuple[Any, ...]], excerpt: Excerpt, types: Sequence[onnx.TypeProto]
) -> Callable[..., tuple[Any, ...]]:
    """Turn a function for the `wide_types` into one for these."""
    pairs = enumerate(zip(types, wide_types(excerpt, types), strict=True))
    changed = [at for at, (own, wide) in pairs if own != wide]
    narrow = types[changed[0]].tensor_type.elem_type if changed else None
    codes = [value.dtype for value in excerpt.outputs]

    def run(*inputs: Any) -> tuple[Any, ...]:
        wide = (x.astype(np.float32) if at in changed else x for at, x in enumerate(inputs))
        return tuple(_typed(*pair, narrow) for pair in zip(compute(*wide), codes, strict=True))

    return quietly(run)
