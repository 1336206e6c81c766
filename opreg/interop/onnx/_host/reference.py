"""Runs one node on ONNX's reference code, which is imported only if some node needs it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opreg.interop.onnx._graphs import is_a, label
from opreg.interop.onnx._model import ModelError, one_line


def _protected(given: Any) -> Any:
    """Return a view that cannot be written, since it may be a feed or a constant."""
    if isinstance(given, list):
        return list(map(_protected, given))
    if isinstance(given, np.ndarray):
        given = given.view()
        given.flags.writeable = False
    return given


def _typed(result: Any, dtype: ir.DataType | None) -> Any:
    """Give a result the dtype that ONNX specifies, which the reference code sometimes widens."""
    if isinstance(result, list):
        return [_typed(each, dtype) for each in result]
    if result is None or isinstance(result, dict):
        return result
    array = np.asarray(result)
    if array.dtype.kind in "OU":
        return array.astype(object)
    return array.astype(dtype.numpy(), copy=False) if dtype else array


def _stated(node: ir.Node, opset: int) -> onnx.NodeProto:
    proto = ir.serde.serialize_node(node)
    proto.input[:] = ["" if each is None else f"x{n}" for n, each in enumerate(node.inputs)]
    proto.output[:] = [name and f"y{n}" for n, name in enumerate(proto.output)]
    if is_a(node, "RoiAlign") and opset < 16:  # the reference code has the later default
        mode = onnx.helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
        proto.attribute.append(mode)
    return proto


def on_reference_code(node: ir.Node, opsets: Mapping[str, int]) -> Callable[..., Any]:
    from onnx.reference import ReferenceEvaluator

    from opreg.interop.onnx._ops import OPS

    own = {"": onnx.defs.onnx_opset_version(), **opsets}
    own[node.domain] = node.version or own.get(node.domain, 1)
    proto = _stated(node, own[node.domain])
    try:
        evaluator = ReferenceEvaluator(onnx.GraphProto(node=[proto]), opsets=own, new_ops=OPS)
    except Exception as error:  # it raises several unrelated types
        raise ModelError(
            f"{label(node)} is unsupported: opreg has no operator for it, and ONNX's reference "
            f"code cannot run it: {one_line(error)[:100]}"
        ) from None
    inputs = list(proto.input)
    outputs = [(name, each.dtype) for name, each in zip(proto.output, node.outputs, strict=False)]

    def run(*arrays: Any) -> tuple[Any, ...]:
        feeds = {name: _protected(each) for name, each in zip(inputs, arrays, strict=True)}
        results: Any = evaluator.run(None, feeds, intermediate=True)
        return tuple(_typed(results[name], dtype) for name, dtype in outputs)

    return run
