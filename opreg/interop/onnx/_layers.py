"""Lists a model's convolutions."""

import onnx

from opreg._errors import OpregError, brief
from opreg._util.tables import printable
from opreg.interop.onnx._calls import OPERATORS
from opreg.interop.onnx._layer import Layer, layer_of
from opreg.interop.onnx._model import ModelError, is_convolution
from opreg.interop.onnx._reading import flattened, read_model
from opreg.interop.onnx._shapes import Shapes, with_shapes
from opreg.interop.onnx._specs import inputs_of, is_sized, scoped_nodes, spec_of


def _checked_layers(model: onnx.ModelProto) -> list[Layer]:
    layers = [
        layer_of(node, scope)
        for _, node, scope in scoped_nodes(model.graph)
        if is_convolution(node)
    ]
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
        return _checked_layers(with_shapes(flattened(read_model(path)), shapes))
    except OpregError as error:
        raise ModelError(printable(f"{path}: {error}")) from None
