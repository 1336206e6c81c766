"""Shape and type inference. Any size, the rank and any dtype may be unknown."""

from typing import Any, NamedTuple

from opreg import ParamError, ShapeError, TensorSpec
from opreg.convolution._axes import (
    MAX_RANK,
    Sizes,
    agree,
    convolved_size,
    deconvolved_size,
    kernel_size,
    smallest_image,
    spatial_rank,
    spread_over_axes,
)
from opreg.convolution._dtypes import output_dtype
from opreg.convolution._roles import Roles

Inputs = dict[str, TensorSpec]
Params = dict[str, Any]
Shapes = dict[str, Sizes | None]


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


def _settle_rank(shapes: Shapes, params: Params, is_grouped: bool = False) -> list[Parts]:
    """Normalise the layout and the per-axis parameters, and take the shapes apart.

    A grouped weight comes back without its first axis, as the weight of one group.
    """
    rank = spatial_rank(shapes, params, is_grouped)
    params["layout"] = str(params["layout"])
    if rank is not None:
        spread_over_axes(params, rank)
    if is_grouped and (weight := shapes["weight"]) is not None:
        shapes = shapes | {"weight": weight[1:]}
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
    groups: int | None = params["num_group"]
    return groups or None


def _per_group(what: str, total: int | None, groups: int | None) -> int | None:
    if total is None or groups is None:
        return None
    if total % groups:
        raise ShapeError(f"num_group {groups} does not divide the {total} {what}")
    return total // groups


def _times(size: int | None, groups: int | None) -> int | None:
    return None if size is None or groups is None else size * groups


def _complete(inputs: Inputs, params: Params, shapes: Shapes, output: Sizes | None) -> TensorSpec:
    """Write the inferred shapes back, fill in unknown dtypes, and return the output."""
    dtype = output_dtype(inputs, params.get("activation"))
    if params.get("no_bias") is False:
        shapes = shapes | {"bias": (params["num_filter"],)}
    for name, shape in shapes.items():
        own = inputs[name].dtype if name in inputs else None
        inputs[name] = TensorSpec(shape, dtype if own is None else own)
    return TensorSpec(output, dtype)


def _quotient(total: int | None, part: int | None) -> int | None:
    return total // part if total and part and total % part == 0 else None


def _first_known(*sizes: int | None) -> int | None:
    return next((size for size in sizes if size is not None), None)


def _convolve(
    data: Parts, weight: Parts, params: Params, shapes: Shapes, bias: int | None = None
) -> tuple[Parts, Parts, Parts]:
    """Complete the data and the flat weight, and return them with the result.

    `shapes` holds the two as the caller gave and named them, for the messages.
    """
    of_data, of_weight = (f"{name} {shape}" for name, shape in shapes.items())
    groups = _settle_groups(params, data.inner)
    _per_group(f"channels of {of_data}", data.inner, groups)
    channels = agree(
        "the number of input channels",
        (of_data, data.inner),
        (f"{of_weight} with num_group {groups}", _times(weight.inner, groups)),
    )
    filters = params["num_filter"] = agree(
        "the number of filters",
        (of_weight, weight.outer),
        ("num_filter", params["num_filter"]),
        ("the length of bias", bias),
    )
    _per_group("filters", filters, groups)
    kernel = result = None
    if data.spatial is not None and weight.spatial is not None:
        kernel = kernel_size(params, weight.spatial)
        result = convolved_size(params, data.spatial, kernel)
    depth = _first_known(weight.inner, _per_group("channels", channels, groups))
    return (
        Parts(data.outer, channels, data.spatial),
        Parts(filters, depth, kernel),
        Parts(data.outer, filters, result),
    )


def _flattened(group: Parts, shape: Sizes | None, channels: int | None, params: Params) -> Parts:
    """Settle `num_group` for a grouped weight, and return the weight's flat form."""
    if shape is not None and shape[0] == 0:
        raise ShapeError(f"a grouped weight needs at least one group, got shape {shape}")
    if shape is not None and params["num_group"] == 0:
        agree("a group's channels", ("num_group 0", 1), (f"weight {shape}", group.inner))
    groups = agree(
        "the number of groups",
        (f"weight {shape}", None if shape is None else shape[0]),
        ("num_group", _settle_groups(params, channels)),
    )
    groups = groups or _quotient(channels, group.inner)
    groups = groups or _quotient(params["num_filter"], group.outer)
    if groups is None and channels and group.inner:
        raise ShapeError(
            f"weight {shape} takes {group.inner} channels in each group, which does not divide "
            f"the data's {channels}"
        )
    params["num_group"] = groups or params["num_group"]
    return group._replace(outer=_times(group.outer, groups))


def _grouped_shape(weight: Parts, group: Parts, params: Params) -> Sizes | None:
    groups = params["num_group"] or None
    filters = _first_known(group.outer, _per_group("filters", weight.outer, groups))
    shape = weight._replace(outer=filters).shape(params["layout"])
    return None if shape is None else (groups, *shape)


def _convolve_to(
    grad: Sizes | None, data: Parts, weight: Parts, params: Params, shapes: Shapes
) -> tuple[Parts, Parts, Sizes | None]:
    """Do as `_convolve` does, where the result must have the shape of a gradient."""
    name, shape = next(iter(shapes.items()))
    refusal = f"grad has shape {grad}, which {name} {shape} cannot give"
    try:
        data, weight, parts = _convolve(data, weight, params, shapes)
    except ShapeError as error:
        if grad is None:
            raise
        raise ShapeError(f"{refusal}: {error}") from None
    result = parts.shape(params["layout"])
    if grad is None or result is None:
        return data, weight, result
    pairs = list(zip(grad, result, strict=True))
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise ShapeError(f"{refusal}: with kernel {params['kernel']} it gives {result}")
    return data, weight, tuple(_first_known(*pair) for pair in pairs)


def infer_convolution(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: _shape(inputs, name) for name in ("data", "weight")}
    data, weight = _settle_rank(shapes, params)
    data, weight, result = _convolve(data, weight, params, shapes, _settle_bias(inputs, params))
    layout = params["layout"]
    shapes = {"data": data.shape(layout), "weight": weight.shape(layout)}
    return _complete(inputs, params, shapes, result.shape(layout))


def infer_group_convolution(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: _shape(inputs, name) for name in ("data", "weight")}
    data, group = _settle_rank(shapes, params, is_grouped=True)
    bias = _settle_bias(inputs, params)
    weight = _flattened(group, shapes["weight"], data.inner, params)
    data, weight, result = _convolve(data, weight, params, shapes, bias)
    layout = params["layout"]
    shapes = {"data": data.shape(layout), "weight": _grouped_shape(weight, group, params)}
    return _complete(inputs, params, shapes, result.shape(layout))


def infer_deconvolution(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: _shape(inputs, name) for name in ("data", "weight")}
    of_data, of_weight = (f"{name} {shape}" for name, shape in shapes.items())
    data, weight = _settle_rank(shapes, params)
    channels = agree(
        "the number of input channels", (of_data, data.inner), (of_weight, weight.outer)
    )
    groups = _settle_groups(params, channels)
    _per_group("input channels", channels, groups)
    filters = params["num_filter"] = agree(
        "the number of filters",
        (f"{of_weight} with num_group {groups}", _times(weight.inner, groups)),
        ("num_filter", params["num_filter"]),
        ("the length of bias", _settle_bias(inputs, params)),
    )
    depth = _first_known(weight.inner, _per_group("filters", filters, groups))
    kernel = result = None
    if data.spatial is not None and weight.spatial is not None:
        kernel = kernel_size(params, weight.spatial)
        result = deconvolved_size(params, data.spatial, kernel)
    layout = params["layout"]
    shapes = {
        "data": Parts(data.outer, channels, data.spatial).shape(layout),
        "weight": Parts(channels, depth, kernel).shape(layout),
    }
    return _complete(inputs, params, shapes, Parts(data.outer, filters, result).shape(layout))


def _backward_data_ranks(shapes: Shapes, params: Params) -> set[int]:
    """Return the spatial ranks that are possible, as the weight and `data_shape` have two forms."""
    rank = spatial_rank({"grad": shapes["grad"]}, params)
    weight, data_shape = shapes["weight"], params["data_shape"]
    ranks = set(range(1, MAX_RANK + 1)) if rank is None else {rank}
    if weight is not None:
        # A weight that fits no rank is left for `_settle_rank` to word.
        ranks = ranks & {len(weight) - 2, len(weight) - 3} or ranks
    if data_shape is None:
        return ranks
    if fitting := ranks & {len(data_shape) - 2, len(data_shape)}:
        return {min(fitting)}
    raise ShapeError(
        f"data_shape {data_shape} is neither the data's shape nor its spatial size for grad "
        f"{shapes['grad']} and weight {weight}"
    )


def _stated_data(grad: Parts, weight: Parts, params: Params) -> Parts:
    """Read `data_shape`, and take from the inputs what it leaves out."""
    given = params["data_shape"]
    if given is not None and grad.spatial is not None and len(given) == len(grad.spatial):
        return Parts(None, None, given)
    if given is not None or grad.spatial is None or weight.spatial is None:
        return Parts.of(given, params["layout"], None)
    return Parts(
        None, None, smallest_image(params, grad.spatial, kernel_size(params, weight.spatial))
    )


def infer_backward_data(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: _shape(inputs, name) for name in ("grad", "weight")}
    if params["data_shape"] is None and isinstance(params["pad"], str):
        raise ParamError(f"pad {params['pad']} depends on the data's size, so it needs data_shape")
    rank, *other_ranks = sorted(_backward_data_ranks(shapes, params))
    if len(other_ranks) == 1:  # only `grad` could tell a grouped weight from a flat one
        params["layout"] = str(params["layout"])
        return _complete(inputs, params, shapes, None)
    if shapes["grad"] is None and not other_ranks:
        shapes["grad"] = (None,) * (rank + 2)
    is_grouped = len(shapes["weight"] or ()) == rank + 3
    grad, group = _settle_rank(shapes, params, is_grouped)
    data = _stated_data(grad, group, params)
    weight = _flattened(group, shapes["weight"], data.inner, params) if is_grouped else group
    is_flat = not is_grouped and (shapes["weight"] is not None or "weight" not in inputs)
    if is_flat and params["num_group"] is None:
        params["num_group"] = 1
    if is_flat and params["num_group"] == 0 and data.inner is None and data.spatial is not None:
        raise ParamError("num_group 0 needs the data's channels: give the whole data_shape")
    layout = params["layout"]
    data = data._replace(outer=_first_known(data.outer, grad.outer))
    weight = weight._replace(outer=_first_known(weight.outer, grad.inner))
    named = {"data_shape": params["data_shape"] or data.shape(layout), "weight": shapes["weight"]}
    data, weight, result = _convolve_to(shapes["grad"], data, weight, params, named)
    shapes = {
        "grad": result,
        "weight": _grouped_shape(weight, group, params) if is_grouped else weight.shape(layout),
    }
    params["data_shape"] = data.shape(layout)
    return _complete(inputs, params, shapes, data.shape(layout))


def infer_backward_weight(inputs: Inputs, params: Params) -> TensorSpec:
    if params["kernel"] is None:
        raise ParamError("needs kernel, the spatial size of the weight")
    shapes = {name: _shape(inputs, name) for name in ("grad", "data")}
    grad, data = _settle_rank(shapes, params)
    data = data._replace(outer=_first_known(data.outer, grad.outer))
    weight = Parts(grad.inner, None, grad.spatial and (None,) * len(grad.spatial))
    named = {"data": shapes["data"], "grad": shapes["grad"]}
    data, weight, result = _convolve_to(shapes["grad"], data, weight, params, named)
    layout = params["layout"]
    shapes = {"grad": result, "data": data.shape(layout)}
    return _complete(inputs, params, shapes, weight.shape(layout))


def infer_derivative(roles: Roles, inputs: Inputs, params: Params) -> TensorSpec:
    """Infer an operator that takes an array in some role, and then the forward call's inputs."""
    shapes = {name: inputs[name].shape for name in ("data", "weight")}
    data, weight = _settle_rank(shapes, params)
    found = (parts.shape(params["layout"]) for parts in _convolve(data, weight, params, shapes))
    by_role = dict(zip(("image", "weight", "result"), found, strict=True))
    name, role = next(iter(roles.inputs.items()))
    if inputs[name].shape != by_role[role]:
        raise ShapeError(f"{name} has shape {inputs[name].shape}, but needs {by_role[role]}")
    return TensorSpec(by_role[roles.output], output_dtype(inputs, None))
