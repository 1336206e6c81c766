"""Checks a pooling, finds its output, and leaves kernels one spelling of each parameter."""

from typing import Any

import numpy as np

from opreg import DTypeError, ParamError, ShapeError, TensorSpec
from opreg._operators.common.dtypes import output_dtype
from opreg._operators.common.inference import Inputs, Params, Sizes, same_shape
from opreg._operators.common.windows import (
    Parts,
    common_rank,
    dilated,
    rank_claims,
    repeat_per_axis,
    result_size,
)

MAX_RANK = 3

_PER_AXIS = ("kernel", "stride", "dilate", "pad")


def infer_pooling(inputs: Inputs, params: Params) -> TensorSpec:
    data = inputs.get("data", TensorSpec(None))
    dtype = _output_dtype(data, params["pool_type"])
    return TensorSpec(_output_shape(data.shape, params), dtype)


def infer_backward(inputs: Inputs, params: Params) -> TensorSpec:
    grad, pooled = inputs["grad"], infer_pooling(inputs, params).shape
    same_shape(grad.shape, pooled, f"grad has shape {grad.shape}, but the output has {pooled}")
    linear_type = "avg" if params["pool_type"] == "avg" else "sum"  # only an average divides
    return TensorSpec(inputs["data"].shape, _output_dtype(grad, linear_type))


def infer_tangent(inputs: Inputs, params: Params) -> TensorSpec:
    tangent, data = inputs["tangent"], inputs["data"]
    if params["pool_type"] != "max":
        raise ParamError("pool_type must be max: an average or a sum is its own derivative")
    refusal = f"tangent has shape {tangent.shape}, but data has {data.shape}"
    same_shape(tangent.shape, data.shape, refusal)
    return TensorSpec(infer_pooling(inputs, params).shape, _output_dtype(tangent, "sum"))


def _output_dtype(data: TensorSpec, pool_type: str) -> Any:
    if (widened := output_dtype({"data": data})) is None:
        return None
    if data.dtype.kind in "biu":
        return {"max": data.dtype, "sum": widened, "avg": np.float64}[pool_type]
    if data.dtype.kind == "c" and pool_type == "max":
        raise DTypeError(f"a maximum needs real numbers, got {data.dtype}")
    return data.dtype


def _output_shape(shape: Sizes | None, params: Params) -> Sizes | None:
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


def _rank(shape: Sizes | None, params: Params) -> int | None:
    if shape is not None and not 1 <= len(shape) - 2 <= MAX_RANK:
        raise _not_an_image(shape)
    of_data = [] if shape is None else [(f"data {shape}", len(shape) - 2)]
    claims = rank_claims(of_data, params, _PER_AXIS)
    rank = common_rank(claims)
    if rank is not None and rank > MAX_RANK:
        raise ParamError(f"{claims[0][0]} has {rank} spatial axes, but the most is {MAX_RANK}")
    return rank


def _count_windows(image: Sizes, params: Params) -> Sizes:
    spans = list(map(dilated, params["kernel"], params["dilate"]))
    if not isinstance(params["pad"], str):
        for axis, (pair, span) in enumerate(zip(params["pad"], spans, strict=True)):
            if any(side >= span for side in pair):
                raise ParamError(
                    f"pad {max(pair)} must be below kernel {span}, the window's span on spatial "
                    f"axis {axis}, or a window has no data"
                )
    else:  # "same" names the output's size itself
        params["pooling_convention"] = "valid"
    fitting = result_size(params, image, params["kernel"])
    if params["pooling_convention"] == "valid":
        return fitting
    axes = zip(image, params["pad"], spans, params["stride"], strict=True)
    return tuple(
        None if size is None else -(-(size + sum(pair) - span) // stride) + 1
        for size, pair, span, stride in axes
    )
