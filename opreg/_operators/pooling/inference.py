"""Checks a pooling, finds its output, and leaves kernels one spelling of each parameter."""

from typing import Any

import numpy as np

from opreg import DTypeError, ParamError, ShapeError, TensorSpec
from opreg._operators.common.windows.axes import dilated, result_size
from opreg._operators.common.windows.rank import common_rank, rank_claims, repeat_per_axis
from opreg._operators.common.windows.shapes import Parts, Sizes

MAX_RANK = 3

_PER_AXIS = ("kernel", "stride", "dilate", "pad")
_INEXACT = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


def infer_pooling(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data = inputs.get("data", TensorSpec(None))
    dtype = _output_dtype(data.dtype, params["pool_type"])
    return TensorSpec(_output_shape(data.shape, params), dtype)


def infer_backward(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    grad, pooled = inputs["grad"], infer_pooling(inputs, params)
    if grad.shape != pooled.shape:
        raise ShapeError(f"grad has shape {grad.shape}, but the output has {pooled.shape}")
    return TensorSpec(inputs["data"].shape, _output_dtype(grad.dtype, _linear_type(params)))


def infer_tangent(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    tangent, data = inputs["tangent"], inputs["data"]
    if params["pool_type"] != "max":
        raise ParamError("pool_type must be max: an average or a sum is its own derivative")
    if tangent.shape != data.shape:
        raise ShapeError(f"tangent has shape {tangent.shape}, but data has {data.shape}")
    return TensorSpec(infer_pooling(inputs, params).shape, _output_dtype(tangent.dtype, "sum"))


def _linear_type(params: dict[str, Any]) -> str:
    """Name the pool_type whose dtypes the gradient has: only an average's divides."""
    return "avg" if params["pool_type"] == "avg" else "sum"


def _output_dtype(dtype: np.dtype[Any] | None, pool_type: str) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    if dtype.kind in "biu":
        return {"max": dtype, "sum": np.dtype(np.int64), "avg": np.dtype(np.float64)}[pool_type]
    if dtype.name not in _INEXACT:
        raise DTypeError(
            f"data has dtype {dtype}, but must be bool, an integer, {', '.join(_INEXACT)}"
        )
    if dtype.kind == "c" and pool_type == "max":
        raise DTypeError(f"a maximum needs real numbers, got {dtype}")
    return dtype


def _output_shape(shape: Sizes | None, params: dict[str, Any]) -> Sizes | None:
    if params["global_pool"]:
        params.update(kernel=None, stride=1, dilate=1, pad=0, pooling_convention="valid")
    elif params["kernel"] is None:
        raise ParamError("kernel is needed, unless global_pool is set")
    rank = _rank(shape, params)
    params["layout"] = str(params["layout"])
    batch, channels, image = Parts.of(shape, params["layout"], rank)
    if rank is None or image is None:
        return None
    if 0 in image:
        raise _not_an_image(shape)
    repeat_per_axis(params, _PER_AXIS, rank)
    if params["global_pool"]:
        params["kernel"] = None if None in image else image
        return Parts(batch, channels, (1,) * rank).shape(params["layout"])
    return Parts(batch, channels, _count_windows(image, params)).shape(params["layout"])


def _not_an_image(shape: Sizes | None) -> ShapeError:
    return ShapeError(
        f"data needs a batch, channels and 1 to {MAX_RANK} non-empty spatial axes, got {shape}"
    )


def _rank(shape: Sizes | None, params: dict[str, Any]) -> int | None:
    if shape is not None and not 1 <= len(shape) - 2 <= MAX_RANK:
        raise _not_an_image(shape)
    of_data = [] if shape is None else [(f"data {shape}", len(shape) - 2)]
    claims = rank_claims(of_data, params, _PER_AXIS)
    rank = common_rank(claims)
    if rank is not None and rank > MAX_RANK:
        raise ParamError(f"{claims[0][0]} has {rank} spatial axes, but the most is {MAX_RANK}")
    return rank


def _count_windows(image: Sizes, params: dict[str, Any]) -> Sizes:
    spans = list(map(dilated, params["kernel"], params["dilate"]))
    if not isinstance(params["pad"], str):
        for axis, (pair, span) in enumerate(zip(params["pad"], spans, strict=True)):
            if max(pair) >= span:
                raise ParamError(
                    f"pad {max(pair)} must be below kernel {span}, the window's span on spatial "
                    f"axis {axis}, or a window has no data"
                )
    else:  # "same" names the output's size itself
        params["pooling_convention"] = "valid"
    fitting = result_size(params, image, params["kernel"])
    if params["pooling_convention"] == "valid":
        return fitting
    return tuple(
        None if size is None else -(-(size + sum(pair) - span) // stride) + 1
        for size, pair, span, stride in zip(
            image, params["pad"], spans, params["stride"], strict=True
        )
    )
