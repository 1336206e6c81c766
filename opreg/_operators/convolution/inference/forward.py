"""Inference for the forward operators."""

import functools
from typing import Any

from opreg import OpregError, TensorSpec
from opreg._operators.common.layers.inference import (
    Inputs,
    Params,
    agree,
    settle_bias,
    shape_of,
    write_back,
)
from opreg._operators.common.windows.axes import result_size
from opreg._operators.common.windows.shapes import Parts
from opreg._operators.convolution.inference.sizes import deconvolved_size, kernel_size
from opreg._operators.convolution.inference.steps import (
    first_known,
    flat_weight,
    grouped_shape,
    in_all_groups,
    per_group,
    settle_convolution,
    settle_groups,
    settle_rank,
)


@functools.lru_cache(maxsize=256)
def _settled_for_any_size(
    inputs: tuple[tuple[str, Any, Any], ...], params: tuple[tuple[str, Any], ...], *_: object
) -> tuple[Inputs, Params, TensorSpec]:
    specs, settled = {name: TensorSpec(*spec) for name, *spec in inputs}, dict(params)
    return specs, settled, _infer_afresh(specs, settled)


def _infer_from_kin(inputs: Inputs, params: Params) -> TensorSpec | None:
    """Do only the arithmetic on the image's size, as the rest is the same for every image."""
    data, layout = inputs["data"], params["layout"]
    axes = slice(1, -1) if layout == "channels_last" else slice(2, None)
    image, shape = data.shape[axes], [*data.shape]
    shape[axes] = [None] * len(image)
    others = [(name, s.shape, s.dtype) for name, s in inputs.items() if name != "data"]
    try:
        specs, settled, output = _settled_for_any_size(
            (("data", tuple(shape), data.dtype), *others),
            tuple(params.items()),
            getattr(layout, "rank", None),
        )
    except OpregError:
        return None  # the message should quote the real sizes
    params.update(settled)
    shape = [*output.shape]
    shape[axes] = result_size(params, image, specs["weight"].shape[axes])
    inputs.update(specs, data=data)
    return TensorSpec(tuple(shape), output.dtype)


def infer_convolution(inputs: Inputs, params: Params) -> TensorSpec:
    is_known = all(s.shape and None not in s.shape and s.dtype is not None for s in inputs.values())
    is_plain = "data" in inputs and "weight" in inputs and "residual" not in inputs
    output = _infer_from_kin(inputs, params) if is_known and is_plain else None
    return output or _infer_afresh(inputs, params)


def _infer_afresh(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: shape_of(inputs, name) for name in ("data", "weight")}
    data, weight = settle_rank(shapes, params)
    data, weight, result = settle_convolution(
        data, weight, params, shapes, settle_bias(inputs, params)
    )
    layout = params["layout"]
    shapes = {"data": data.shape(layout), "weight": weight.shape(layout)}
    return write_back(inputs, params, shapes, result.shape(layout), params["num_filter"])


def infer_group_convolution(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: shape_of(inputs, name) for name in ("data", "weight")}
    data, group = settle_rank(shapes, params, is_grouped=True)
    bias = settle_bias(inputs, params)
    weight = flat_weight(group, shapes["weight"], data.inner, params)
    data, weight, result = settle_convolution(data, weight, params, shapes, bias)
    layout = params["layout"]
    shapes = {"data": data.shape(layout), "weight": grouped_shape(weight, group, params)}
    return write_back(inputs, params, shapes, result.shape(layout), params["num_filter"])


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
        result = deconvolved_size(params, data.spatial, kernel)
    layout = params["layout"]
    shapes = {
        "data": Parts(data.outer, channels, data.spatial).shape(layout),
        "weight": Parts(channels, depth, kernel).shape(layout),
    }
    return write_back(
        inputs,
        params,
        shapes,
        Parts(data.outer, filters, result).shape(layout),
        params["num_filter"],
    )
