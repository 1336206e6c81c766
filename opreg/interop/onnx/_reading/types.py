"""A value's type as ONNX states it, for maps too, which onnx-ir lacks."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

_MAP = "opreg.map"  # the domain of an opaque type whose name spells a map's type


def _innermost(kind: onnx.TypeProto) -> onnx.TypeProto:
    while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, field).elem_type
    return kind


def disguise_maps(graph: onnx.GraphProto) -> None:
    """Make each map an opaque type, since onnx-ir refuses a model that has one."""
    for value in (*graph.input, *graph.output, *graph.value_info[:]):
        if (kind := _innermost(value.type)).HasField("map_type"):
            name = kind.SerializeToString().hex()
            kind.opaque_type.domain, kind.opaque_type.name = _MAP, name


def is_typed(value: ir.Value | None) -> bool:
    """Say whether an input's type is known without a run. One that is left out needs none."""
    kind = value and value.type
    return value is None or (bool(kind.dtype) if isinstance(kind, ir.TensorType) else bool(kind))


def stated_type(value: ir.Value | None) -> onnx.TypeProto:
    """Return the type of a value that `is_typed`, with what is known of its shape."""
    if value is None or value.type is None:
        return onnx.TypeProto()
    whole: onnx.TypeProto = ir.serde.serialize_type(value.type)
    if (kind := _innermost(whole)).opaque_type.domain == _MAP:
        kind.ParseFromString(bytes.fromhex(kind.opaque_type.name))
    elif value.shape is not None and whole.HasField("tensor_type"):
        sizes = [size if isinstance(size, int) else None for size in value.shape]
        return onnx.helper.make_tensor_type_proto(whole.tensor_type.elem_type, sizes)
    return whole


def without_shape(kind: onnx.TypeProto) -> onnx.TypeProto:
    code = kind.tensor_type.elem_type
    return onnx.helper.make_tensor_type_proto(code, None) if code else kind


def type_of(content: Any) -> onnx.TypeProto:
    """Return the type of what a run has made. An empty sequence or optional is taken for floats."""
    if content is None:
        return onnx.helper.make_optional_type_proto(type_of(np.float32()))
    if isinstance(content, list):
        return onnx.helper.make_sequence_type_proto(type_of(next(iter(content), np.float32())))
    code = onnx.helper.np_dtype_to_tensor_dtype(content.dtype)
    return onnx.helper.make_tensor_type_proto(code, None)
