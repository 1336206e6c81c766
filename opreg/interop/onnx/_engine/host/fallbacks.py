"""The ways to run a node that ONNX Runtime refuses: in float32, or on ONNX's reference code.

The reference code gets float32 in place of a 16-bit float too, since it would sum in that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opreg.interop.onnx._engine.host.excerpt import Excerpt
from opreg.interop.onnx._engine.host.runner import Unsupported, quietly
from opreg.interop.onnx._reading.graphs import is_a
from opreg.interop.onnx._reading.protos import one_line

NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
REFERENCE = "ONNX's reference code"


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


def in_float32(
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


def _protected(given: Any) -> Any:
    """Return a view that cannot be written, since it may be a feed or a constant."""
    if isinstance(given, list):
        return list(map(_protected, given))
    if isinstance(given, np.ndarray):
        given = given.view()
        given.flags.writeable = False
    return given


def on_reference_code(excerpt: Excerpt) -> Callable[..., tuple[Any, ...]]:
    """ONNX's reference code is imported only if some node needs it."""
    if is_a(excerpt.nodes[0], "RNN", "GRU", "LSTM"):
        raise Unsupported(f"{REFERENCE} would ignore its activations")
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(excerpt.model())
    except Exception as error:  # it raises several unrelated types
        raise Unsupported(f"{REFERENCE} says: {one_line(error)[:100]}") from None
    names = [excerpt.names[value] if value else "" for value in excerpt.inputs]

    def run(*inputs: Any) -> tuple[Any, ...]:
        feeds = {name: _protected(each) for name, each in zip(names, inputs, strict=True) if name}
        return tuple(evaluator.run(None, feeds))

    return run
