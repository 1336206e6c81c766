"""Lists a model's convolutions as the problems that `OPS` would run."""

from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from opreg._config import settings
from opreg._errors import OpregError, ParamError, brief, naming
from opreg._explain import read_question
from opreg._problem import Problem, TensorSpec
from opreg._tables import printable
from opreg.interop.onnx._calls import OPERATORS, call_of
from opreg.interop.onnx._model import (
    ModelError,
    is_standard,
    label_of,
    name_of,
    read_model,
    subgraphs_of,
)
from opreg.interop.onnx._shapes import Shapes, with_shapes
from opreg.interop.onnx._specs import inputs_of, is_sized, spec_of, values_of


class Layer(NamedTuple):
    """A node. Either `problem` is known, or `unsized` names the tensor whose size is not."""

    name: str
    op_type: str
    data: TensorSpec
    weight: TensorSpec
    problem: Problem | None
    unsized: str | None


def _layer(node: onnx.NodeProto, tensors: ChainMap[str, Any]) -> Layer:
    name = name_of(node)
    with naming(label_of(node)):
        if len(node.input) < 2 or not all(node.input[:2]):
            raise ParamError(f"needs data and a weight, got the inputs {brief(list(node.input))}")
        data, weight = (
            spec_of(tensors[each]) if each in tensors else TensorSpec(None)
            for each in node.input[:2]
        )
        for tensor, spec in zip(node.input, (data, weight), strict=False):
            if not is_sized(spec):
                return Layer(name, node.op_type, data, weight, None, str(tensor))
        if linked := [each.name for each in node.attribute if each.ref_attr_name]:
            raise ParamError(f"{brief(linked)} refer to the attributes of no function")
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute if a.type}
        call = call_of(node.op_type, attributes, data, weight)
        shapes = {"data": data.shape, "weight": weight.shape}
        if node.op_type != "ConvInteger" and any(node.input[2:3]):
            is_transposed = node.op_type == "ConvTranspose"
            filters = (
                weight.shape[1] * call.params["num_group"] if is_transposed else weight.shape[0]
            )
            bias = spec_of(tensors[node.input[2]]) if node.input[2] in tensors else None
            shapes["bias"] = bias.shape if bias and is_sized(bias) else (filters,)
        arguments = {key: TensorSpec(shape, call.dtype) for key, shape in shapes.items()}
        with call.configured():
            problem, _ = read_question(
                call.operator, (), arguments | call.params, settings(), list(shapes)[1:]
            )
    return Layer(name, node.op_type, data, weight, problem, None)


def _layers(graph: onnx.GraphProto, outer: ChainMap[str, Any]) -> Iterator[Layer]:
    described: list[Any] = [*values_of(graph), *graph.initializer]
    tensors = outer.new_child({each.name: each for each in described})
    for node in graph.node:
        if is_standard(node) and node.op_type in OPERATORS:
            yield _layer(node, tensors)
        for subgraph in subgraphs_of(node):
            yield from _layers(subgraph, tensors)


def _checked_layers(model: onnx.ModelProto) -> list[Layer]:
    layers = list(_layers(model.graph, ChainMap()))
    if not layers:
        raise ModelError(f"it has no node that opreg runs: {', '.join(OPERATORS)}")
    if any(layer.unsized for layer in layers):
        for value in inputs_of(model):
            if not is_sized(spec := spec_of(value)):
                raise ModelError(
                    f"the input {brief(value.name)} is {spec}: "
                    f"give its size with --shape {value.name!s}=SHAPE"
                )
    return layers


def read_layers(path: str, shapes: Shapes) -> list[Layer]:
    """Return the convolutions in order, with those of subgraphs and functions."""
    try:
        return _checked_layers(with_shapes(read_model(Path(path)), shapes))
    except OpregError as error:
        raise ModelError(printable(f"{path}: {error}")) from None
