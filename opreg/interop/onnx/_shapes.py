"""Finds the sizes of a model's tensors from those that the user gives."""

from collections.abc import Mapping

import onnx

from opreg._errors import brief, suggestion
from opreg._problem import TensorSpec
from opreg.interop.onnx._folding import fold_sizes
from opreg.interop.onnx._model import ModelError, graphs_in, one_line
from opreg.interop.onnx._specs import inputs_of, spec_of, values_of

# By a tensor's name. None stands for the model's only input.
Shapes = Mapping[str | None, tuple[int, ...]]


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except Exception as error:  # ONNX's C++ errors reach Python as several unrelated types
        raise ModelError(f"ONNX's shape inference refuses it: {one_line(error)}") from None


def _all_values(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    return [value for graph in graphs_in(model.graph) for value in values_of(graph)]


def _fix(
    value: onnx.ValueInfoProto, shape: tuple[int, ...], symbols: dict[str, int | None]
) -> None:
    """Set a tensor's shape, and note in `symbols` what its named axes stand for."""
    declared, dims = spec_of(value), value.type.tensor_type.shape.dim
    if declared.shape is None:
        dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
    elif len(dims) != len(shape) or any(
        known not in (None, size) for known, size in zip(declared.shape, shape, strict=True)
    ):
        given = TensorSpec(shape)
        raise ModelError(f"--shape {given} does not fit {brief(value.name)}, which is {declared}")
    for dim, size in zip(dims, shape, strict=True):
        # Some exporters call every open axis "?", or give unequal axes one name.
        symbol = dim.dim_param
        if str(symbol).isidentifier() and symbols.setdefault(symbol, size) != size:
            symbols[symbol] = None
        dim.dim_value = size


def _fix_all(model: onnx.ModelProto, shapes: Shapes) -> None:
    symbols: dict[str, int | None] = {}
    values = _all_values(model)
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
    made = {name for graph in graphs_in(model.graph) for node in graph.node for name in node.output}
    for name in named:
        if name not in inputs and name not in made:
            raise ModelError(f"it has no input {brief(name)}; {suggestion(name, inputs)}")
    return named


def with_shapes(model: onnx.ModelProto, shapes: Shapes) -> onnx.ModelProto:
    """Return the model with every size that follows from `shapes`. The argument is changed."""
    for value in _all_values(model):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value < 0:  # some exporters' way to leave a size open
                dim.ClearField("dim_value")
    named = _named(model, shapes)
    fed = {value.name for value in inputs_of(model)}
    _fix_all(model, {name: shape for name, shape in named.items() if name in fed})
    model = _inferred(model)
    if inner := {name: shape for name, shape in named.items() if name not in fed}:
        described = {value.name for value in _all_values(model)}
        for graph in graphs_in(model.graph):
            bare = {name for node in graph.node for name in node.output} - described
            graph.value_info.extend(onnx.ValueInfoProto(name=n) for n in inner if n in bare)
        _fix_all(model, inner)
    fold_sizes(model)
    return _inferred(model)
