"""The declaration of `Pooling`: all that is said once, for every backend."""

from typing import Any

import numpy as np

import opreg
from opreg import Input, Param, TensorSpec
from opreg_pooling._reference import pooling

DTYPES = ("float16", "float32", "float64")
MAX_RANK = 3

DATA = Input("data", "The images: (batch, channels, *spatial), with 1 to 3 spatial axes.")
PARAMS = [
    Param("kernel", tuple, "The window's size. It is needed unless `global_pool`.", minimum=1),
    Param("pool_type", str, "What a window gives.", default="max", choices=("max", "avg")),
    Param("stride", tuple, "The step from one window to the next.", default=1, minimum=1),
    Param("pad", tuple, "Added at both ends of each axis; below `kernel`.", default=0, minimum=0),
    Param(
        "global_pool",
        bool,
        "Pool each whole image, and ignore `kernel`, `stride` and `pad`.",
        default=False,
    ),
    Param("count_include_pad", bool, "Whether an average counts padding as zeros.", default=True),
]


def _per_axis(name: str, value: int | tuple[int, ...], rank: int) -> tuple[int, ...]:
    if isinstance(value, int):
        return (value,) * rank
    if len(value) != rank:
        raise opreg.ShapeError(f"{name} {value} must have {rank} items, one per spatial axis")
    return value


def _pooled_size(size: int | None, kernel: int, stride: int, pad: int) -> int | None:
    if pad >= kernel:
        raise opreg.ParamError(f"pad {pad} must be below kernel {kernel}, or a window has no data")
    if size is None:
        return None
    if kernel > size + 2 * pad:
        raise opreg.ShapeError(f"kernel {kernel} exceeds the padded size {size + 2 * pad}")
    return (size + 2 * pad - kernel) // stride + 1


def infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    """Check all that is known, and leave kernels one spelling: a tuple for each axis parameter."""
    shape, dtype = inputs["data"].shape, inputs["data"].dtype
    if dtype is not None and dtype.name not in DTYPES:
        raise opreg.DTypeError(f"data has dtype {dtype}, but must be {', '.join(DTYPES)}")
    if params["kernel"] is None and not params["global_pool"]:
        raise opreg.ParamError("kernel is needed, unless global_pool is set")
    if shape is None:
        return TensorSpec(None, dtype)
    sizes = shape[2:]
    if not 1 <= len(sizes) <= MAX_RANK or 0 in sizes:
        raise opreg.ShapeError(
            f"data needs a batch, channels and 1 to {MAX_RANK} non-empty spatial axes, got {shape}"
        )
    if params["global_pool"]:
        ones = (1,) * len(sizes)
        params.update(kernel=None if None in sizes else sizes, stride=ones, pad=(0,) * len(sizes))
        return TensorSpec((*shape[:2], *ones), dtype)
    for name in ("kernel", "stride", "pad"):
        params[name] = _per_axis(name, params[name], len(sizes))
    pooled = map(_pooled_size, sizes, params["kernel"], params["stride"], params["pad"])
    return TensorSpec((*shape[:2], *pooled), dtype)


def infer_backward(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    grad, data, pooled = inputs["grad"], inputs["data"], infer(inputs, params)
    if grad.shape != pooled.shape:
        raise opreg.ShapeError(f"grad has shape {grad.shape}, but the output has {pooled.shape}")
    return TensorSpec(data.shape, np.result_type(grad.dtype, data.dtype))


def gradient(context: opreg.GradientContext) -> dict[str, Any]:
    """State the gradient as an operator, so that it is dispatched like any other call."""
    grad, data, params = context.grad, context.inputs["data"], context.problem.params
    return {"data": context.call("_PoolingBackward", grad, data, **params)}


POOLING = opreg.Operator(
    "Pooling",
    """Take the maximum or the average of each window, channel by channel.

    On each axis the output's size is floor((size + 2 * pad - kernel) / stride) + 1. Padding is
    never the maximum. A NaN reaches every window that holds it. The gradient of a maximum goes to
    the first element that has its value. float16 is summed in float32.
    """,
    [DATA],
    PARAMS,
    infer,
    gradient=gradient,
    reference=pooling,
    ignored=["cudnn_off"],
)

# The underscore makes it a helper, which is not listed.
POOLING_BACKWARD = opreg.Operator(
    "_PoolingBackward",
    "Carry the gradient of a pooling's output back to its data.",
    [Input("grad", "The gradient of the output."), DATA],
    PARAMS,
    infer_backward,
)
