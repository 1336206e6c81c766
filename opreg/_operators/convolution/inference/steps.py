"""The steps that the convolutions' inference rules share."""

from collections.abc import Mapping

from opreg import ParamError, ShapeError
from opreg._operators.common.inference import Params, Shapes, Sizes, agree
from opreg._operators.common.windows import (
    Parts,
    claim_of_shape,
    common_rank,
    rank_claims,
    repeat_per_axis,
    result_size,
)

PER_AXIS = ("kernel", "stride", "dilate", "data_dilate", "pad", "adj", "target_shape")


def spatial_rank(
    shapes: Mapping[str, Sizes | None], params: Params, is_grouped: bool = False
) -> int | None:
    """Return the number of spatial axes that the shapes and the parameters agree on."""
    known = [
        (name, shape, 3 if is_grouped and name == "weight" else 2)
        for name, shape in shapes.items()
        if shape is not None
    ]
    for name, shape, leading in known[1:]:
        first, first_shape, _ = known[0]
        if surplus := len(shape) - leading - (len(first_shape) - 2):
            hint = "; a grouped weight has one axis more, for the groups" * (leading == 3)
            hint += f"; if the batch axis is missing, pass x[None] as the {first}" * (surplus == 1)
            raise ShapeError(
                f"{first} {first_shape} has rank {len(first_shape)}, but {name} {shape} has rank "
                f"{len(shape)}{hint}"
            )
    claims = [claim_of_shape(*known[0])] if known else []
    return common_rank(rank_claims(claims, params, PER_AXIS))


def kernel_size(params: Params, weight_sizes: Sizes) -> Sizes:
    """Return the kernel's size, from `kernel` and the weight, and store it in `params`."""
    given = params["kernel"] or (-1,) * len(weight_sizes)
    if 0 in given:
        raise ParamError(f"kernel must be at least 1, or -1 to follow the weight, got {given}")
    if 0 in weight_sizes:
        raise ShapeError(f"the weight's spatial size must be at least 1, got {weight_sizes}")
    pairs = list(zip(given, weight_sizes, strict=True))
    if any(size is not None and wanted not in (-1, size) for wanted, size in pairs):
        raise ShapeError(f"kernel is {given}, but the weight's spatial size is {weight_sizes}")
    kernel = tuple(size if wanted == -1 else wanted for wanted, size in pairs)
    params["kernel"] = tuple(size or -1 for size in kernel)
    return kernel


def settle_rank(shapes: Shapes, params: Params, is_grouped: bool = False) -> list[Parts]:
    """Normalise the layout and the per-axis parameters, and take the shapes apart.

    A grouped weight comes back without its first axis, as the weight of one group.
    """
    rank = spatial_rank(shapes, params, is_grouped)
    params["layout"] = str(params["layout"])
    if rank is not None:
        repeat_per_axis(params, PER_AXIS, rank)
    if is_grouped and (weight := shapes["weight"]) is not None:
        shapes = shapes | {"weight": weight[1:]}
    return [Parts.of(shape, params["layout"], rank) for shape in shapes.values()]


def settle_groups(params: Params, channels: int | None) -> int | None:
    """Settle a `num_group` of 0, one group per channel, and return the number if it is known."""
    if params["num_group"] == 0 and channels is not None:
        params["num_group"] = max(channels, 1)
    groups: int | None = params["num_group"]
    return groups or None


def per_group(what: str, total: int | None, groups: int | None) -> int | None:
    if total is None or groups is None:
        return None
    if total % groups:
        raise ShapeError(f"num_group {groups} does not divide the {total} {what}")
    return total // groups


def in_all_groups(size: int | None, groups: int | None) -> int | None:
    return None if size is None or groups is None else size * groups


def _quotient(total: int | None, part: int | None) -> int | None:
    return total // part if total and part and total % part == 0 else None


def first_known(*sizes: int | None) -> int | None:
    return next((size for size in sizes if size is not None), None)


def settle_convolution(
    data: Parts, weight: Parts, params: Params, shapes: Shapes, bias: int | None = None
) -> tuple[Parts, Parts, Parts]:
    """Fill in the unknown sizes of the data and the weight, and return both with the result.

    The weight is flat: it has no axis for the groups. `shapes` holds the caller's names and shapes
    for the two arrays, which error messages quote.
    """
    of_data, of_weight = (f"{name} {shape}" for name, shape in shapes.items())
    groups = settle_groups(params, data.inner)
    per_group(f"channels of {of_data}", data.inner, groups)
    channels = agree(
        "the number of input channels",
        (of_data, data.inner),
        (f"{of_weight} with num_group {groups}", in_all_groups(weight.inner, groups)),
    )
    filters = params["num_filter"] = agree(
        "the number of filters",
        (of_weight, weight.outer),
        ("num_filter", params["num_filter"]),
        ("the length of bias", bias),
    )
    per_group("filters", filters, groups)
    kernel = result = None
    if data.spatial is not None and weight.spatial is not None:
        kernel = kernel_size(params, weight.spatial)
        result = result_size(params, data.spatial, kernel)
    depth = first_known(weight.inner, per_group("channels", channels, groups))
    return (
        Parts(data.outer, channels, data.spatial),
        Parts(filters, depth, kernel),
        Parts(data.outer, filters, result),
    )


def flat_weight(group: Parts, shape: Sizes | None, channels: int | None, params: Params) -> Parts:
    """Settle `num_group` for a grouped weight, and return it with the groups' axis merged away."""
    if shape is not None and shape[0] == 0:
        raise ShapeError(f"a grouped weight needs at least one group, got shape {shape}")
    if shape is not None and params["num_group"] == 0:
        agree("a group's channels", ("num_group 0", 1), (f"weight {shape}", group.inner))
    groups = agree(
        "the number of groups",
        (f"weight {shape}", None if shape is None else shape[0]),
        ("num_group", settle_groups(params, channels)),
    )
    groups = groups or _quotient(channels, group.inner)
    groups = groups or _quotient(params["num_filter"], group.outer)
    if groups is None and channels and group.inner:
        raise ShapeError(
            f"weight {shape} takes {group.inner} channels in each group, which does not divide "
            f"the data's {channels}"
        )
    params["num_group"] = groups or params["num_group"]
    return group._replace(outer=in_all_groups(group.outer, groups))


def grouped_shape(weight: Parts, group: Parts, params: Params) -> Sizes | None:
    """Undo `flat_weight`: return the shape of the weight with its axis for the groups."""
    groups = params["num_group"] or None
    filters = first_known(group.outer, per_group("filters", weight.outer, groups))
    shape = weight._replace(outer=filters).shape(params["layout"])
    return None if shape is None else (groups, *shape)
