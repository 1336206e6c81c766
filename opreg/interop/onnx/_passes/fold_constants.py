"""Computes once the nodes whose inputs are all constants."""

import math
from collections.abc import Callable
from contextlib import suppress

import onnx
import onnx_ir as ir

from opreg import OpregError
from opreg.extend import current_settings
from opreg.interop.onnx._engine.folding import fold
from opreg.interop.onnx._engine.host import Host, Unsupported
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._passes.node_pass import constant_value
from opreg.interop.onnx._reading.graphs import (
    all_graphs,
    constant,
    holds_numbers,
    is_foldable,
    label,
)
from opreg.interop.onnx._reading.limits import MAX_FOLDED_BYTES, MAX_FOLDED_GROWTH
from opreg.interop.onnx._reading.protos import ModelError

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
    for node in (node for graph in all_graphs(model) for node in graph):
        variables = (value for value in node.inputs if value and value.const_value is None)
        is_constant = all(value.producer() in found for value in variables) and is_foldable(node)
        if (
            is_constant
            and not keeps(node)
            and all(map(holds_numbers, (*node.inputs, *node.outputs)))
        ):
            found[node] = None
    return found


class FoldConstants(ir.passes.InPlacePass):
    """Refuses a model whose results are past the limit, before it computes them.

    Args:
        keeps: Says which nodes to leave alone.
    """

    def __init__(self, keeps: Callable[[ir.Node], bool] = lambda _: False) -> None:
        self._keeps = keeps

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._model = model
        sizes = {node: _known_bytes(node) for node in _constant_nodes(model, self._keeps)}
        stored = {value for node in sizes for value in node.inputs if value and value.const_value}
        growth = MAX_FOLDED_GROWTH * sum(_nbytes(each.type, each.shape) or 0 for each in stored)
        self._limit, self._spent = MAX_FOLDED_BYTES + growth, 0
        del stored  # so that each constant is freed when its last reader is folded
        for node, nbytes in sizes.items():
            self._spend(node, nbytes or 0)
        for node, nbytes in sizes.items():
            if all(value is None or value.const_value is not None for value in node.inputs):
                if nbytes is None:
                    opset = node.version or model.opset_imports[""]
                    self._spend(node, _inferred_bytes(node, opset))
                # A subgraph may never run, so an error in it waits until it does. The nodes that
                # nothing can run are refused later, all at once.
                waiting = Unsupported if node.graph is model.graph else OpregError
                with suppress(Decline, waiting):
                    self._fold(node)
        return ir.passes.PassResult(model, bool(sizes))

    def _spend(self, node: ir.Node, nbytes: int) -> None:
        self._spent += nbytes
        if self._spent > self._limit:
            raise ModelError(
                f"{label(node)}: folding the model's constants takes {self._spent:,} bytes, past "
                f"the limit of {self._limit:,}"
            )

    def _fold(self, node: ir.Node) -> None:
        arrays = map(constant, node.inputs)
        inputs = [None if array is None else Tensor.of(array) for array in arrays]
        recorder = Recorder(current_settings(), self._model.opset_imports[""])
        results = fold(recorder, Host(self._model.opset_imports, threads=1), node, inputs)
        for value, result in zip(node.outputs, results, strict=False):
            folded = constant_value(recorder.need(result), value.name)
            value.replace_all_uses_with(folded, replace_graph_outputs=True)
        assert node.graph is not None
        node.graph.remove(node, safe=True)
