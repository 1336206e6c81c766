"""Translates the attributes of ONNX's convolutions and poolings into an operator's parameters.

For example, `strides=[2, 2]` becomes `stride=(2, 2)`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opreg import ParamError, ShapeError
from opreg.extend import brief
from opreg.interop.onnx._lowering.tensor import Sizes

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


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


def transposed_params(attributes: Mapping[str, Any], data: Sizes, weight: Sizes) -> dict[str, Any]:
    """Return the parameters of a ConvTranspose's `Deconvolution`.

    The pads are worked out here, because that operator's own `target_shape` and "same" ignore
    `adj`, while ONNX adds it to the output before cropping.
    """
    params = convolution_params(attributes, data, weight)
    sizes, taps, auto_pad = data[2:], weight[2:], _auto_pad(attributes)
    rank, filters = len(sizes), weight[1] * params["num_group"]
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


def convolution_params(attributes: Mapping[str, Any], data: Sizes, weight: Sizes) -> dict[str, Any]:
    """Return the parameters of a Conv, or of a quantised node that has its attributes."""
    if len(data) != len(weight) or len(data) < 3:
        raise ShapeError(f"data and weight need one rank, of 3 or more, got {data} and {weight}")
    kernel = integers_of(attributes, "kernel_shape", (len(data) - 2,), 1)
    if kernel and kernel != weight[2:]:
        raise ShapeError(f"kernel_shape {kernel} disagrees with the weight's shape, {weight}")
    groups = (integers_of(attributes, "group", (1,), 1) or (1,))[0]
    return window_params(attributes, len(data) - 2) | {"num_group": groups}
