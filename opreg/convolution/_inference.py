"""Shape and type inference. Any size, the rank and any dtype may be unknown."""

from typing import Any, NamedTuple

from opreg import ParamError, ShapeError, TensorSpec
from opreg.convolution._axes import (
    Sizes,
    agree,
    convolved_size,
    kernel_size,
    spatial_rank,
    spread_over_axes,
)
from opreg.convolution._dtypes import output_dtype

Inputs = dict[str, TensorSpec]
Params = dict[str, Any]


class Parts(NamedTuple):
    """A shape apart from its layout: (batch, channels, *spatial), or a weight's likewise."""

    outer: int | None
    inner: int | None
    spatial: Sizes | None

    @classmethod
    def of(cls, shape: Sizes | None, layout: str, rank: int | None) -> "Parts":
        if shape is None:
            return cls(None, None, None if rank is None else (None,) * rank)
        if layout == "channels_last":
            return cls(shape[0], shape[-1], shape[1:-1])
        return cls(shape[0], shape[1], shape[2:])

    def shape(self, layout: str) -> Sizes | None:
        if self.spatial is None:
            return None
        if layout == "channels_last":
            return (self.outer, *self.spatial, self.inner)
        return (self.outer, self.inner, *self.spatial)


def _shape(inputs: Inputs, name: str) -> Sizes | None:
    shape: Sizes | None = inputs[name].shape if name in inputs else None
    return shape


def _settle_rank(shapes: dict[str, Sizes | None], params: Params) -> list[Parts]:
    """Normalise the layout and the per-axis parameters, and take the shapes apart."""
    rank = spatial_rank(shapes, params)
    params["layout"] = str(params["layout"])
    if rank is not None:
        spread_over_axes(params, rank)
    return [Parts.of(shape, params["layout"], rank) for shape in shapes.values()]


def _settle_bias(inputs: Inputs, params: Params) -> int | None:
    """Settle `no_bias`, and return the length of the bias if that is known."""
    if params["no_bias"] and "bias" in inputs:
        raise ParamError("no_bias is True, but a bias was passed")
    if params["no_bias"] is None:
        # Where the weight is left to be filled in, so is the bias.
        params["no_bias"] = "bias" not in inputs and "weight" in inputs
    shape = _shape(inputs, "bias")
    if shape is not None and len(shape) != 1:
        raise ShapeError(f"bias must have one axis, with a value per filter, got shape {shape}")
    return None if shape is None else shape[0]


def _settle_groups(params: Params, channels: int | None) -> int | None:
    if params["num_group"] == 0 and channels is not None:
        params["num_group"] = max(channels, 1)
    groups: int = params["num_group"]
    return groups or None


def _per_group(what: str, total: int | None, groups: int | None) -> int | None:
    if total is None or groups is None:
        return None
    if total % groups:
        raise ShapeError(f"num_group {groups} does not divide the {total} {what}")
    return total // groups


def _times(size: int | None, groups: int | None) -> int | None:
    return None if size is None or groups is None else size * groups


def _complete(
    inputs: Inputs, params: Params, shapes: dict[str, Sizes | None], output: Sizes | None
) -> TensorSpec:
    """Write the inferred shapes back, fill in unknown dtypes, and return the output."""
    dtype = output_dtype(inputs, params.get("activation"))
    if params.get("no_bias") is False:
        shapes = shapes | {"bias": (params["num_filter"],)}
    for name, shape in shapes.items():
        own = inputs[name].dtype if name in inputs else None
        inputs[name] = TensorSpec(shape, dtype if own is None else own)
    return TensorSpec(output, dtype)


def infer_convolution(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: _shape(inputs, name) for name in ("data", "weight")}
    data, weight = _settle_rank(shapes, params)
    groups = _settle_groups(params, data.inner)
    _per_group(f"channels of data {shapes['data']}", data.inner, groups)
    channels = agree(
        "the number of input channels",
        (f"data {shapes['data']}", data.inner),
        (f"weight {shapes['weight']} with num_group {groups}", _times(weight.inner, groups)),
    )
    filters = params["num_filter"] = agree(
        "the number of filters",
        (f"weight {shapes['weight']}", weight.outer),
        ("num_filter", params["num_filter"]),
        ("the length of bias", _settle_bias(inputs, params)),
    )
    _per_group("filters", filters, groups)
    kernel = result = None
    if data.spatial is not None and weight.spatial is not None:
        kernel = kernel_size(params, weight.spatial)
        result = convolved_size(params, data.spatial, kernel)
    depth = weight.inner if weight.inner is not None else _per_group("channels", channels, groups)
    layout = params["layout"]
    shapes = {
        "data": Parts(data.outer, channels, data.spatial).shape(layout),
        "weight": Parts(filters, depth, kernel).shape(layout),
    }
    return _complete(inputs, params, shapes, Parts(data.outer, filters, result).shape(layout))
