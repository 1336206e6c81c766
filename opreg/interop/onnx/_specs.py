"""Reads the shapes and dtypes that a model declares for its tensors."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import onnx

from opreg import TensorSpec
from opreg.interop.onnx._reading.protos import graphs_in, subgraphs_of

# Maps the name of each tensor that a node can see to its ValueInfoProto or TensorProto.
Scope = ChainMap[str, Any]


def _spec(shape: list[int | None] | None, element_type: int) -> TensorSpec:
    is_known = element_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type) if is_known else None
    return TensorSpec(shape, dtype)


def spec_of(value: onnx.ValueInfoProto | onnx.TensorProto) -> TensorSpec:
    if isinstance(value, onnx.TensorProto):
        return _spec(list(value.dims), value.data_type)
    tensor = value.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    return _spec(sizes if tensor.HasField("shape") else None, tensor.elem_type)


def is_sized(spec: TensorSpec) -> bool:
    return spec.shape is not None and None not in spec.shape and spec.dtype is not None


def inputs_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The tensors that must be fed."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = model.graph.input
    return [v for v in inputs if v.name not in defaults and v.type.HasField("tensor_type")]


def values_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    return [*graph.value_info, *graph.output, *graph.input]


def all_values(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    return [value for graph in graphs_in(model.graph) for value in values_of(graph)]


def described(graph: onnx.GraphProto, name: str) -> list[onnx.ValueInfoProto]:
    """Return the graph's entries for a tensor, adding one if there is none."""
    return [v for v in values_of(graph) if v.name == name] or [graph.value_info.add(name=name)]


def scoped_nodes(
    graph: onnx.GraphProto, outer: Scope | None = None
) -> Iterator[tuple[onnx.GraphProto, onnx.NodeProto, Scope]]:
    """Yield the nodes in order, those of subgraphs too, each with its graph and its scope."""
    tensors: list[Any] = [*values_of(graph), *graph.initializer]
    scope = (outer or ChainMap()).new_child({each.name: each for each in tensors})
    for node in graph.node:
        yield graph, node, scope
        for subgraph in subgraphs_of(node):
            yield from scoped_nodes(subgraph, scope)
