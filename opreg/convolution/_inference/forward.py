"""Inference for the forward operators."""

from opreg import TensorSpec
from opreg._linear.inference import Inputs, Params, agree, settle_bias, shape_of, write_back
from opreg._spatial.shapes import Parts
from opreg.convolution._inference.sizes import deconvolved_size, kernel_size
from opreg.convolution._inference.steps import (
    first_known,
    flat_weight,
    grouped_shape,
    in_all_groups,
    per_group,
    settle_convolution,
    settle_groups,
    settle_rank,
)


def infer_convolution(inputs: Inputs, params: Params) -> TensorSpec:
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
