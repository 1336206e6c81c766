"""Translates an ONNX convolution node into an opreg operator and its parameters.

For example, Conv with `strides=[2, 2]` becomes `Convolution` with `stride=(2, 2)`. The evaluator
and `opreg tune` both use this translation, so a stored tuning matches the call that later runs.
"""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from opreg import DTypeError, ParamError, ShapeError, TensorSpec, config
from opreg.extend import brief, dtype_name, suggestion

OPERATORS = {
    "Conv": "Convolution",
    "ConvTranspose": "Deconvolution",
    "ConvInteger": "IntegerConvolution",
}

_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_TRANSPOSED_ATTRIBUTES = (*_ATTRIBUTES, "output_padding", "output_shape")
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_BYTES = ("int8", "uint8")


class Call(NamedTuple):
    """The opreg call that runs a node.

    The weights are cast to `dtype`. `accuracy` overrides the caller's setting, unless it is None.
    """

    operator: str
    params: dict[str, Any]
    dtype: np.dtype[Any]
    accuracy: str | None

    def configured(self) -> AbstractContextManager[None]:
        return config(accuracy=self.accuracy)


def integers_of(
    attributes: Mapping[str, Any], name: str, counts: tuple[int, ...], least: int
) -> tuple[int, ...]:
    """Read an attribute that is a list of integers, or return () if the node lacks it."""
    given = attributes.get(name)
    values = () if given is None else tuple(np.ravel(given).tolist())
    is_in_range = all(isinstance(value, int) and value >= least for value in values)
    if values and not (is_in_range and len(values) in counts):
        wanted = " or ".join(map(str, counts))
        raise ParamError(f"{name} takes {wanted} integers of {least} or more, got {brief(given)}")
    return values


def _auto_pad(attributes: Mapping[str, Any]) -> str:
    mode = attributes.get("auto_pad") or "NOTSET"
    if isinstance(mode, bytes):
        mode = mode.decode(errors="replace")
    if mode not in _AUTO_PADS:
        raise ParamError(f"auto_pad is one of {', '.join(_AUTO_PADS)}, got {brief(mode)}")
    return str(mode)


def _crop(surplus: int, auto_pad: str) -> tuple[int, int]:
    """Return how much to crop (before, after) from a ConvTranspose output that is too long.

    A surplus of 3 gives (1, 2) under SAME_UPPER and (2, 1) otherwise, as ONNX specifies. A negative
    surplus means that the output is too short, and it is extended at the end.
    """
    if surplus < 0:
        return 0, surplus
    half = surplus // 2
    return (half, surplus - half) if auto_pad == "SAME_UPPER" else (surplus - half, half)


def _transposed_params(
    attributes: Mapping[str, Any], params: dict[str, Any], data: TensorSpec, weight: TensorSpec
) -> dict[str, Any]:
    # The pads are worked out here, because Deconvolution's own `target_shape` and "same" ignore
    # `adj`, while ONNX adds it to the output before cropping.
    sizes, taps, auto_pad = data.shape[2:], weight.shape[2:], _auto_pad(attributes)
    rank, filters = len(sizes), weight.shape[1] * params["num_group"]
    adj = integers_of(attributes, "output_padding", (rank,), 0) or (0,) * rank
    wanted = integers_of(attributes, "output_shape", (rank, rank + 2), 1)
    if len(wanted) > rank and wanted[1] != filters:
        raise ShapeError(f"output_shape {wanted} disagrees with the weight's {filters} filters")
    if not wanted and auto_pad.startswith("SAME"):
        wanted = tuple(size * step for size, step in zip(sizes, params["stride"], strict=True))
    if not wanted:
        return params | {"adj": adj}
    axes = zip(sizes, taps, params["stride"], params["dilate"], adj, wanted[-rank:], strict=True)
    pad = tuple(
        _crop(stride * (size - 1) + dilate * (kernel - 1) + 1 + extra - target, auto_pad)
        for size, kernel, stride, dilate, extra, target in axes
    )
    return params | {"adj": adj, "pad": pad}


def window_params(attributes: Mapping[str, Any], rank: int) -> dict[str, Any]:
    """Return the stride, the dilation and the pad, which convolutions and poolings spell alike."""
    auto_pad = _auto_pad(attributes)
    pads = integers_of(attributes, "pads", (2 * rank,), 0) or (0,) * 2 * rank
    if auto_pad != "NOTSET" and any(pads):
        raise ParamError(f"pads {pads} cannot go with auto_pad {auto_pad}")
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return {
        "stride": integers_of(attributes, "strides", (rank,), 1) or (1,) * rank,
        "dilate": integers_of(attributes, "dilations", (rank,), 1) or (1,) * rank,
        "pad": auto_pad.lower() if auto_pad.startswith("SAME") else pairs,
    }


def _params(attributes: Mapping[str, Any], weight: TensorSpec) -> dict[str, Any]:
    rank = len(weight.shape) - 2
    kernel = integers_of(attributes, "kernel_shape", (rank,), 1)
    if kernel and kernel != weight.shape[2:]:
        raise ShapeError(f"kernel_shape {kernel} disagrees with the weight, {weight}")
    groups = (integers_of(attributes, "group", (1,), 1) or (1,))[0]
    return window_params(attributes, rank) | {"num_group": groups}


def _warn_of_unknown(op_type: str, attributes: Mapping[str, Any]) -> None:
    known = _TRANSPOSED_ATTRIBUTES if op_type == "ConvTranspose" else _ATTRIBUTES
    for name in attributes.keys() - known:
        message = f"{op_type} has no attribute {brief(name)}, which is ignored"
        warnings.warn(f"{message}; {suggestion(name, known)}", RuntimeWarning, stacklevel=2)


def call_of(
    op_type: str, attributes: Mapping[str, Any], data: TensorSpec, weight: TensorSpec
) -> Call:
    """Translate a node, given the full shapes and dtypes of its data and weight."""
    allowed = _BYTES if op_type == "ConvInteger" else _FLOATS
    if dtype_name(data.dtype) not in allowed or dtype_name(weight.dtype) not in allowed:
        raise DTypeError(f"takes {', '.join(allowed)}, got data {data} and weight {weight}")
    if len(data.shape) != len(weight.shape) or len(data.shape) < 3:
        raise ShapeError(f"data and weight need one rank, of 3 or more, got {data} and {weight}")
    _warn_of_unknown(op_type, attributes)
    operator, params = OPERATORS[op_type], _params(attributes, weight)
    if op_type == "ConvInteger":
        return Call(operator, params, np.dtype(np.int16), "strict")
    if op_type == "ConvTranspose":
        params = _transposed_params(attributes, params, data, weight)
    return Call(operator, params, data.dtype, None)
