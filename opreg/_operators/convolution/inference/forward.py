"""Inference for the forward operators."""

from typing import Any

from opreg import ParamError, ShapeError, TensorSpec
from opreg._operators.common.inference import (
    Inputs,
    Params,
    Sizes,
    agree,
    settle_bias,
    shape_of,
    write_back,
)
from opreg._operators.common.windows import Parts, dilated, split_evenly
from opreg._operators.convolution.inference.steps import (
    first_known,
    flat_weight,
    grouped_shape,
    in_all_groups,
    kernel_size,
    per_group,
    settle_convolution,
    settle_groups,
    settle_rank,
)


def infer_forward(inputs: Inputs, params: Params, is_grouped: bool = False) -> TensorSpec:
    shapes = {name: shape_of(inputs, name) for name in ("data", "weight")}
    data, group = settle_rank(shapes, params, is_grouped)
    bias, layout = settle_bias(inputs, params), params["layout"]
    weight = flat_weight(group, shapes["weight"], data.inner, params) if is_grouped else group
    data, weight, result = settle_convolution(data, weight, params, shapes, bias)
    shapes["data"] = data.shape(layout)
    shapes["weight"] = grouped_shape(weight, group, params) if is_grouped else weight.shape(layout)
    return write_back(inputs, params, shapes, result.shape(layout))


def infer_deconvolution(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: shape_of(inputs, name) for name in ("data", "weight")}
    of_data, of_weight = (f"{name} {shape}" for name, shape in shapes.items())
    data, weight = settle_rank(shapes, params)
    channels = agree(
        "the number of input channels", (of_data, data.inner), (of_weight, weight.outer)
    )
    groups = settle_groups(params, channels)
    per_group("input channels", channels, groups)
    filters = params["num_filter"] = agree(
        "the number of filters",
        (f"{of_weight} with num_group {groups}", in_all_groups(weight.inner, groups)),
        ("num_filter", params["num_filter"]),
        ("the length of bias", settle_bias(inputs, params)),
    )
    depth = first_known(weight.inner, per_group("filters", filters, groups))
    kernel = result = None
    if data.spatial is not None and weight.spatial is not None:
        kernel = kernel_size(params, weight.spatial)
        result = _deconvolved_size(params, data.spatial, kernel)
    layout = params["layout"]
    shapes = {
        "data": Parts(data.outer, channels, data.spatial).shape(layout),
        "weight": Parts(channels, depth, kernel).shape(layout),
    }
    return write_back(inputs, params, shapes, Parts(data.outer, filters, result).shape(layout))


def _deconvolved_size(params: Params, data: Sizes, kernel: Sizes) -> Sizes:
    """Return a Deconvolution's output size, and turn "same" and `target_shape` into pads."""
    adj, stride, dilate = params["adj"], params["stride"], params["dilate"]
    if any(extra >= max(steps) for extra, *steps in zip(adj, stride, dilate, strict=True)):
        raise ParamError(f"adj {adj} must be below the stride {stride} or the dilation {dilate}")
    if 0 in data:
        raise ShapeError(f"the data's spatial size must be at least 1, got {data}")
    pad, target = params["pad"], params["target_shape"]
    is_fitted = target is not None or isinstance(pad, str)
    if is_fitted:
        params["adj"] = (0,) * len(data)
    pairs: list[tuple[int, int] | None] = []
    result: list[int | None] = []
    for axis, (size, taps) in enumerate(zip(data, kernel, strict=True)):
        stride, adj = params["stride"][axis], params["adj"][axis]
        span = None if taps is None else dilated(taps, params["dilate"][axis])
        whole = None if size is None or span is None else (size - 1) * stride + span
        if target is not None:
            wanted = target[axis]
            pair = None if whole is None else _crop(whole - wanted, pad)
        elif is_fitted:
            wanted = None if size is None else size * stride
            pair = None if span is None else _crop(span - stride, pad)
        else:
            pair = pad[axis]
            wanted = None if whole is None else whole - sum(pad[axis]) + adj
        if wanted is not None and wanted < 1:
            raise ShapeError(
                f"on spatial axis {axis} pad {pair} crops the output from {whole} to {wanted} "
                f"(size {size}, stride {stride}, kernel span {span}, adj {adj})"
            )
        pairs.append(pair)
        result.append(wanted)
    if None not in pairs:
        params["pad"], params["target_shape"] = tuple(pairs), None
    return tuple(result)


def _crop(surplus: int, pad: Any) -> tuple[int, int]:
    """Return the pad that drops a surplus evenly, or makes up a shortfall at the end."""
    return (0, surplus) if surplus < 0 else split_evenly(surplus, pad == "same_upper")
