"""Infers the shapes and dtypes of the operators along axes. Any size may be unknown."""

from opreg import ShapeError, TensorSpec
from opreg._operators.common.dtypes import FLOATS, INTEGERS, output_dtype, require_dtype
from opreg._operators.common.inference import (
    Inputs,
    Params,
    broadcasts_to,
    settle_axes,
    settle_axis,
)

REDUCTIONS = ("sum", "mean", "max", "min", "prod", "sum_abs", "sum_square", "norm")


def _factors(inputs: Inputs) -> dict[str, TensorSpec]:
    return {name: spec for name, spec in inputs.items() if name != "data"}


def infer_softmax(inputs: Inputs, params: Params) -> TensorSpec:
    data = inputs["data"]
    settle_axis(data, params)
    require_dtype(data, FLOATS)
    return data


def _real_output(inputs: Inputs) -> TensorSpec:
    for name, spec in inputs.items():
        if name == "data" or (spec.dtype is not None and spec.dtype.kind == "c"):
            require_dtype(spec, FLOATS, name)
    return TensorSpec(inputs["data"].shape, output_dtype(inputs))


def infer_layer_norm(inputs: Inputs, params: Params) -> TensorSpec:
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


def infer_normalize(inputs: Inputs, params: Params) -> TensorSpec:
    data = inputs["data"]
    settle_axes(data, params)
    for name, spec in _factors(inputs).items():
        if None not in (spec.shape, data.shape) and not broadcasts_to(spec.shape, data.shape):
            raise ShapeError(f"{name} {spec.shape} does not broadcast to data {data.shape}")
    return _real_output(inputs)


def infer_reduce(inputs: Inputs, params: Params) -> TensorSpec:
    data, kind = inputs["data"], params["kind"]
    settle_axes(data, params)
    require_dtype(data, (*FLOATS, *INTEGERS))
    if data.shape is None:
        return data
    shape = list(data.shape)
    if kind in ("mean", "max", "min") and any(shape[axis] == 0 for axis in params["axis"]):
        raise ShapeError(f"an empty axis has no {kind}: data is {data}, and axis {params['axis']}")
    for axis in reversed(params["axis"]):
        at = len(data.shape) + axis
        shape[at : at + 1] = [1] * params["keepdims"]
    return TensorSpec(shape, data.dtype)
