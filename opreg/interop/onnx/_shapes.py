"""Finds the sizes of a model's tensors from those that the user gives."""

import math
from collections.abc import Mapping

import onnx

from opreg import TensorSpec
from opreg._problem import MAX_ELEMENTS
from opreg.extend import brief, suggestion
from opreg.interop.onnx._propagation import propagated
from opreg.interop.onnx._reading.protos import ModelError, graphs_in, is_convolution, nodes_in
from opreg.interop.onnx._specs import (
    all_values,
    described,
    inputs_of,
    is_sized,
    scoped_nodes,
    spec_of,
)

# Maps a tensor's name to its shape. The name None stands for the model's only input.
Shapes = Mapping[str | None, tuple[int, ...]]
_Sizes = tuple[int | None, ...]


def _fits(value: onnx.ValueInfoProto, shape: _Sizes) -> bool:
    known = spec_of(value).shape
    return known is None or (
        len(known) == len(shape)
        and all(None in pair or pair[0] == pair[1] for pair in zip(known, shape, strict=True))
    )


def _write(value: onnx.ValueInfoProto, shape: _Sizes) -> None:
    dims = value.type.tensor_type.shape.dim
    dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape[len(dims) :])
    for dim, size in zip(dims, shape, strict=True):
        if size is not None:
            dim.dim_value = size


def _fix(
    value: onnx.ValueInfoProto, shape: tuple[int, ...], symbols: dict[str, int | None]
) -> None:
    """Set a tensor's shape, and record the size of each named axis, such as "N", in `symbols`.

    A name that turns out to have two different sizes is recorded as None.
    """
    if not _fits(value, shape):
        given, declared = TensorSpec(shape), spec_of(value)
        raise ModelError(f"--shape {given} does not fit {brief(value.name)}, which is {declared}")
    for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
        # Some exporters call every open axis "?", or give unequal axes one name.
        symbol = dim.dim_param
        if str(symbol).isidentifier() and symbols.setdefault(symbol, size) != size:
            symbols[symbol] = None
    _write(value, shape)


def _fix_all(model: onnx.ModelProto, shapes: Shapes) -> None:
    symbols: dict[str, int | None] = {}
    values = all_values(model)
    for value in values:
        if value.name in shapes:
            _fix(value, shapes[value.name], symbols)
    for value in inputs_of(model):
        for dim in value.type.tensor_type.shape.dim:
            if (size := symbols.get(dim.dim_param)) is not None:
                dim.dim_value = size


def _named(model: onnx.ModelProto, shapes: Shapes) -> dict[str | None, tuple[int, ...]]:
    named, inputs = dict(shapes), [str(value.name) for value in inputs_of(model)]
    if None in named:
        if len(inputs) != 1:
            raise ModelError(f"its inputs are {brief(inputs)}, so write --shape NAME=SHAPE")
        if inputs[0] in named:
            raise ModelError(f"got the shape of {brief(inputs[0])} twice")
        named[inputs[0]] = named.pop(None)
    _, *subgraphs = graphs_in(model.graph)
    inner = {name for node in nodes_in(model.graph) for name in node.output}
    inner |= {value.name for graph in subgraphs for value in graph.input}
    for name, shape in named.items():
        if name not in inputs and name not in inner:
            raise ModelError(f"it has no input {brief(name)}; {suggestion(name, inputs)}")
        if math.prod(size or 1 for size in shape) >= MAX_ELEMENTS:
            raise ModelError(f"the shape of {brief(name)} has 2**63 elements or more")
    return named


def _fix_inner(model: onnx.ModelProto, shapes: Shapes) -> None:
    for graph, node, _ in scoped_nodes(model.graph):
        for name in filter(shapes.__contains__, node.output):
            described(graph, name)
    _fix_all(model, shapes)
    # The dtype of a custom node's output is unknown too. If that output is a convolution's data or
    # weight, take the dtype from the other of the two.
    for _, node, scope in scoped_nodes(model.graph):
        pair = [scope[name] for name in node.input[:2] if name in scope]
        if is_convolution(node) and len(pair) == 2:
            for value, other in (pair, pair[::-1]):
                dtype = spec_of(other).dtype
                if value.name in shapes and spec_of(value).dtype is None and dtype is not None:
                    value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)


def _set_aside_stored(model: onnx.ModelProto) -> dict[str, _Sizes]:
    """Remove and return the shapes that the file stores for nodes' outputs.

    The exporter may have recorded them for another size of input than the user now gives.
    """
    results = {name for node in nodes_in(model.graph) for name in node.output}
    stored = {}
    for value in all_values(model):
        if value.name in results and (shape := spec_of(value).shape) is not None:
            stored[value.name] = shape
            value.type.tensor_type.ClearField("shape")
    return stored


def _fall_back(model: onnx.ModelProto, stored: dict[str, _Sizes]) -> bool:
    """Use the file's stored shapes for sizes that are still unknown. Return whether any changed.

    If even one stored shape contradicts what was inferred, none of them is trusted.
    """
    values = [value for value in all_values(model) if value.name in stored]
    if not all(_fits(value, stored[value.name]) for value in values):
        return False
    gaps = [value for value in values if not is_sized(spec_of(value))]
    before = list(map(spec_of, gaps))
    for value in gaps:
        _write(value, stored[value.name])
    return list(map(spec_of, gaps)) != before


def with_shapes(model: onnx.ModelProto, shapes: Shapes) -> onnx.ModelProto:
    """Return the model with every size that follows from `shapes`. This modifies the argument."""
    for value in all_values(model):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value < 0:  # some exporters' way to leave a size open
                dim.ClearField("dim_value")
    named = _named(model, shapes)
    stored = _set_aside_stored(model)
    fed = {value.name for value in inputs_of(model)}
    _fix_all(model, {name: shape for name, shape in named.items() if name in fed})
    model = propagated(model)
    if inner := {name: shape for name, shape in named.items() if name not in fed}:
        _fix_inner(model, inner)
        model = propagated(model)
    return propagated(model) if _fall_back(model, stored) else model
