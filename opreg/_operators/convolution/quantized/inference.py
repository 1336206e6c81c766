"""The shapes and dtypes of the 8-bit convolutions, and the checks of their values."""

from typing import Any

import numpy as np

from opreg import DTypeError, ParamError, ShapeError, TensorSpec
from opreg._operators.common.dtypes import FLOATS
from opreg._operators.common.inference import Inputs, Params, shape_of
from opreg._operators.convolution.inference.forward import infer_forward
from opreg.extend import Array, dtype_name


def _dtype_of(inputs: Inputs, name: str) -> Any:
    return inputs[name].dtype if name in inputs else None


def _settle_dtype(inputs: Inputs, name: str, default: Any) -> Any:
    """Return the dtype that an array and its zero point share."""
    own, point = _dtype_of(inputs, name), _dtype_of(inputs, f"{name}_zero_point")
    if own is not None and dtype_name(own) not in ("int8", "uint8"):
        raise DTypeError(f"{name} must be int8 or uint8, got {own}")
    allowed = ("int8", "uint8") if own is None else (dtype_name(own),)
    if point is not None and dtype_name(point) not in allowed:
        wanted = "int8 or uint8" if own is None else f"{own}, as {name} is"
        raise DTypeError(
            f"{name}_zero_point must be {wanted}, got {point}; "
            f"write a single value as np.{allowed[-1]}(0)"
        )
    return next(dtype for dtype in (own, point, default) if dtype is not None)


def _scale_dtype(inputs: Inputs, name: str) -> Any:
    dtype = _dtype_of(inputs, name)
    if dtype is None:
        return np.float32
    if dtype_name(dtype) not in FLOATS and dtype.kind not in "iu":
        raise DTypeError(f"{name} must be a real number, got {dtype}")
    return dtype if dtype_name(dtype) in ("float32", "float64") else np.float64


def _settle_values(inputs: Inputs, name: str, dtype: Any, filters: int | None) -> None:
    """Check the length of a scale or a zero point. One that was left out becomes a scalar."""
    shape = shape_of(inputs, name) or ()
    if name.startswith("weight"):
        if len(shape) > 1 or (shape and filters is not None and shape[0] not in (None, 1, filters)):
            raise ShapeError(
                f"{name} must hold one value, or one for each of the {filters} filters, "
                f"got shape {shape}"
            )
    elif shape not in ((), (1,), (None,)):
        raise ShapeError(f"{name} must hold one value, got shape {shape}")
    inputs[name] = TensorSpec(shape, dtype)


def infer_quantized(inputs: Inputs, params: Params) -> TensorSpec:
    dtypes = {"data": _settle_dtype(inputs, "data", np.uint8)}
    dtypes["weight"] = _settle_dtype(inputs, "weight", np.int8)
    dtypes["output"] = _settle_dtype(inputs, "output", dtypes["data"])
    # Any of the three calls for the others, which a call that is about to run must then have.
    if any(name.startswith("residual") for name in inputs):
        dtypes["residual"] = _settle_dtype(inputs, "residual", dtypes["output"])
    if any(name.startswith("layer") for name in inputs):
        dtypes["layer"] = _settle_dtype(inputs, "layer", dtypes["output"])
    if (bias := _dtype_of(inputs, "bias")) is not None and bias != np.int32:
        raise DTypeError(f"bias must be int32, got {bias}")

    # The shapes and the parameters are those of the real convolution that this one stands for.
    present: list[str] = [name for name in ("data", "weight", "bias") if name in inputs]
    present += ["residual"] * ("residual" in dtypes)
    real = {name: TensorSpec(shape_of(inputs, name), np.float32) for name in present}
    output = infer_forward(real, params)
    for name, spec in real.items():
        inputs[name] = TensorSpec(spec.shape, dtypes.get(name, np.int32))
    for name, dtype in dtypes.items():
        scale = f"{name}_scale"
        _settle_values(inputs, scale, _scale_dtype(inputs, scale), params["num_filter"])
        _settle_values(inputs, f"{name}_zero_point", dtype, params["num_filter"])
    return TensorSpec(output.shape, dtypes["output"])


def infer_dynamic(inputs: Inputs, params: Params) -> TensorSpec:
    dtype = _settle_dtype(inputs, "weight", np.int8)
    for name in ("data", "weight_scale", "bias", "residual"):
        _scale_dtype(inputs, name)
    present = [name for name in inputs if not name.startswith("weight_")]
    real = {name: TensorSpec(shape_of(inputs, name), np.float32) for name in present}
    output = infer_forward(real, params)
    inputs.update(real, weight=TensorSpec(real["weight"].shape, dtype))
    _settle_values(inputs, "weight_scale", np.float32, params["num_filter"])
    if "weight_zero_point" in inputs:
        _settle_values(inputs, "weight_zero_point", dtype, params["num_filter"])
    return output


def infer_integer(inputs: Inputs, params: Params) -> TensorSpec:
    weight = _dtype_of(inputs, "weight")
    if weight is not None and dtype_name(weight) not in ("int8", "uint8", "int16"):
        raise DTypeError(f"weight must be int8, uint8 or int16, got {weight}")
    dtypes = {
        "data": _settle_dtype(inputs, "data", np.uint8),
        "weight": np.int8 if weight is None else weight,
    }
    real = {name: TensorSpec(shape_of(inputs, name), np.float32) for name in dtypes}
    params["no_bias"] = True
    output = infer_forward(real, params)
    del params["no_bias"]
    inputs.update({name: TensorSpec(real[name].shape, dtypes[name]) for name in dtypes})
    if "data_zero_point" in inputs:
        _settle_values(inputs, "data_zero_point", dtypes["data"], None)
    return TensorSpec(output.shape, np.int32)


def check_weight(name: str, weight: Array) -> None:
    if weight.itemsize > 1 and weight.size and not -255 <= weight.min() <= weight.max() <= 255:
        raise ParamError(f"{name} must be from -255 to 255, got {weight.min()} to {weight.max()}")


def check_scale(name: str, scale: Array) -> None:
    is_valid = (scale > 0) & (scale < np.inf)
    if not is_valid.all():
        place = int(np.argmin(is_valid))
        where = f" for filter {place}" if scale.size > 1 else ""
        raise ParamError(f"{name} must be positive and finite, got {scale.flat[place]}{where}")
