"""Infers the normalisations' shapes and dtypes. Any size may be unknown."""

from typing import Any

from opreg import ShapeError, TensorSpec
from opreg._operators.common.axes.inference import settle_axes, settle_axis
from opreg._operators.common.layers.dtypes import output_dtype
from opreg._operators.dtypes import FLOATS, require_dtype


def _factors(inputs: dict[str, TensorSpec]) -> dict[str, TensorSpec]:
    return {name: spec for name, spec in inputs.items() if name != "data"}


def infer_softmax(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    settle_axis(data, params)
    require_dtype(data, FLOATS)
    return data


def _real_output(inputs: dict[str, TensorSpec]) -> TensorSpec:
    for name, spec in inputs.items():
        if name == "data" or (spec.dtype is not None and spec.dtype.kind == "c"):
            require_dtype(spec, FLOATS, name)
    return TensorSpec(inputs["data"].shape, output_dtype(inputs))


def infer_layer_norm(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    settle_axis(data, params)
    shape, axis = data.shape and list(data.shape), params["axis"]
    length, source = shape[axis] if shape else None, f"axis {axis} of data {data.shape}"
    for name, spec in _factors(inputs).items():
        if spec.shape is None or spec.shape == (None,):
            continue
        if len(spec.shape) != 1 or length not in (None, *spec.shape):
            raise ShapeError(
                f"{name} needs one value for each position along {source}, but has shape "
                f"{spec.shape}"
            )
        if length is None:
            length, source = spec.shape[0], f"{name} {spec.shape}"
    inputs |= {name: TensorSpec((length,), spec.dtype) for name, spec in _factors(inputs).items()}
    if shape:
        shape[axis] = length
        inputs["data"] = TensorSpec(shape, data.dtype)
    return _real_output(inputs)


def infer_normalize(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs["data"]
    settle_axes(data, params)
    for name, spec in _factors(inputs).items():
        if spec.shape is None or data.shape is None:
            continue
        pairs = zip(spec.shape[::-1], data.shape[::-1], strict=False)
        clash = any(own not in (1, None, size) and size is not None for own, size in pairs)
        if clash or len(spec.shape) > len(data.shape):
            raise ShapeError(f"{name} {spec.shape} does not broadcast to data {data.shape}")
    return _real_output(inputs)
