"""Computes once the nodes whose inputs are all constants."""

import math
from collections.abc import Callable
from contextlib import suppress

import onnx
import onnx_ir as ir

from opreg import OpregError
from opreg.extend import current_settings
from opreg.interop.onnx._engine.host import Host, Unsupported
from opreg.interop.onnx._engine.recording import fold
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._passes.editing import constant_value, each_node
from opreg.interop.onnx._reading.graphs import constant, is_foldable, is_on_numbers, label
from opreg.interop.onnx._reading.limits import MAX_FOLDED_BYTES, MAX_FOLDED_GROWTH
from opreg.interop.onnx._reading.protos import ModelError
from opreg.interop.onnx._reading.shelf import put_back

_MAX_STEERING = 64  # elements of an input whose values may set the size of a result


def _nbytes(kind: ir.TypeProtocol | None, shape: ir.Shape | None) -> int | None:
    dtype = kind.dtype if isinstance(kind, ir.TensorType) else None
    if not dtype or shape is None or not shape.is_static():
        return None
    return math.prod(shape.numpy()) * dtype.numpy().itemsize


def _known_bytes(node: ir.Node) -> int | None:
    sizes = [_nbytes(value.type, value.shape) for value in node.outputs]
    return None if None in sizes else sum(filter(None, sizes))


def _inferred_bytes(node: ir.Node, opset: int) -> int:
    """Ask ONNX for the size of the results, now that the inputs are known. It may not say."""
    types, values = {}, {}
    for value in filter(None, node.inputs):
        name, tensor = value.name or "", value.const_value
        assert tensor is not None
        types[name] = onnx.helper.make_tensor_type_proto(tensor.dtype, tensor.shape.numpy())
        if tensor.size <= _MAX_STEERING:
            values[name] = onnx.numpy_helper.from_array(tensor.numpy())
    try:
        schema, proto = onnx.defs.get_schema(node.op_type, opset), ir.serde.serialize_node(node)
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, values).values()
    except Exception:  # ONNX's C++ errors reach Python as several unrelated types
        return 0
    kinds = map(ir.serde.deserialize_type_proto_for_type, found)
    shapes = map(ir.serde.deserialize_type_proto_for_shape, found)
    return sum(filter(None, map(_nbytes, kinds, shapes)))


def _constant_nodes(model: ir.Model, keeps: Callable[[ir.Node], bool]) -> dict[ir.Node, None]:
    """Return the nodes that follow from constants alone, in order."""
    found: dict[ir.Node, None] = {}
    for node, _ in each_node(model):
        variables = (value for value in node.inputs if value and value.const_value is None)
        is_constant = all(value.producer() in found for value in variables) and is_foldable(node)
        if is_constant and not keeps(node) and is_on_numbers(node):
            found[node] = None
    return found


def _fold(node: ir.Node, model: ir.Model) -> None:
    inputs = [None if array is None else Tensor.of(array) for array in map(constant, node.inputs)]
    recorder = Recorder(current_settings(), model.opset_imports[""])
    results = fold(recorder, Host(model.opset_imports, threads=1), node, inputs)
    for value, result in zip(node.outputs, results, strict=False):
        folded = constant_value(recorder.need(result), value.name)
        value.replace_all_uses_with(folded, replace_graph_outputs=True)
    put_back(each.buffer.known for each in inputs if each)
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def fold_constants(model: ir.Model, keeps: Callable[[ir.Node], bool] = lambda _: False) -> None:
    """Fold all but the nodes that it `keeps`. Refuse results past the limit, before they exist."""
    sizes = {node: _known_bytes(node) for node in _constant_nodes(model, keeps)}
    stored = {value for node in sizes for value in node.inputs if value and value.const_value}
    growth = MAX_FOLDED_GROWTH * sum(_nbytes(each.type, each.shape) or 0 for each in stored)
    limit, spent = MAX_FOLDED_BYTES + growth, 0
    del stored  # so that each constant is freed when its last reader is folded

    def spend(node: ir.Node, nbytes: int) -> None:
        nonlocal spent
        if (spent := spent + nbytes) > limit:
            raise ModelError(
                f"{label(node)}: folding the model's constants takes {spent:,} bytes, past the "
                f"limit of {limit:,}"
            )

    for node, nbytes in sizes.items():
        spend(node, nbytes or 0)
    for node, nbytes in sizes.items():
        if all(value is None or value.const_value is not None for value in node.inputs):
            if nbytes is None:
                spend(node, _inferred_bytes(node, node.version or model.opset_imports[""]))
            # A subgraph may never run, so an error in it waits until it does. The nodes that
            # nothing can run are refused later, all at once.
            with suppress(Decline, Unsupported if node.graph is model.graph else OpregError):
                _fold(node, model)
