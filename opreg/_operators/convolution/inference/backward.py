"""Shape and type inference for the operators that compute a gradient."""

from opreg import ParamError, ShapeError, TensorSpec
from opreg._operators.common.inference import (
    Inputs,
    Params,
    Shapes,
    Sizes,
    same_shape,
    shape_of,
    write_back,
)
from opreg._operators.common.windows import MAX_RANK, Parts, dilated
from opreg._operators.convolution.inference.steps import (
    first_known,
    flat_weight,
    grouped_shape,
    kernel_size,
    settle_convolution,
    settle_rank,
    spatial_rank,
)
from opreg._operators.convolution.roles import Roles


def _smallest_image(params: Params, result: Sizes, kernel: Sizes) -> Sizes:
    """Return the smallest image whose convolution has the size `result`. Pads must be numbers."""
    sizes: list[int | None] = []
    for axis, (count, taps) in enumerate(zip(result, kernel, strict=True)):
        if count is None or taps is None:
            sizes.append(None)
            continue
        padded = (count - 1) * params["stride"][axis] + dilated(taps, params["dilate"][axis])
        length = padded - sum(params["pad"][axis])
        sizes.append(max(1, -((1 - length) // params["data_dilate"][axis]) + 1))
    return tuple(sizes)


def _settle_against_grad(
    grad: Sizes | None, data: Parts, weight: Parts, params: Params, shapes: Shapes
) -> tuple[Parts, Parts, Sizes | None]:
    """Run `settle_convolution`, and check that its result has the shape `grad`."""
    name, shape = next(iter(shapes.items()))
    refusal = f"grad has shape {grad}, which {name} {shape} cannot give"
    try:
        data, weight, parts = settle_convolution(data, weight, params, shapes)
    except ShapeError as error:
        if grad is None:
            raise
        raise ShapeError(f"{refusal}: {error}") from None
    result = parts.shape(params["layout"])
    refusal += f": with kernel {params['kernel']} it gives {result}"
    return data, weight, result and same_shape(result, grad, refusal)


def _backward_data_ranks(shapes: Shapes, params: Params) -> set[int]:
    """Return the spatial ranks that the call could have.

    There may be several: the weight may be grouped or flat, and `data_shape` may be the whole shape
    or the spatial sizes alone.
    """
    rank = spatial_rank({"grad": shapes["grad"]}, params)
    weight, data_shape = shapes["weight"], params["data_shape"]
    ranks = set(range(1, MAX_RANK + 1)) if rank is None else {rank}
    if weight is not None:
        # If the weight fits no rank, `settle_rank` raises the error later.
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
    kernel = kernel_size(params, weight.spatial)
    return Parts(None, None, _smallest_image(params, grad.spatial, kernel))


def infer_backward_data(inputs: Inputs, params: Params) -> TensorSpec:
    shapes = {name: shape_of(inputs, name) for name in ("grad", "weight")}
    if params["data_shape"] is None and isinstance(params["pad"], str):
        raise ParamError(f"pad {params['pad']} depends on the data's size, so it needs data_shape")
    rank, *other_ranks = sorted(_backward_data_ranks(shapes, params))
    if len(other_ranks) == 1:  # only `grad` could tell a grouped weight from a flat one
        params["layout"] = str(params["layout"])
        return write_back(inputs, params, shapes, None)
    if shapes["grad"] is None and not other_ranks:
        shapes["grad"] = (None,) * (rank + 2)
    is_grouped = len(shapes["weight"] or ()) == rank + 3
    grad, group = settle_rank(shapes, params, is_grouped)
    data = _stated_data(grad, group, params)
    weight = flat_weight(group, shapes["weight"], data.inner, params) if is_grouped else group
    is_flat = not is_grouped and (shapes["weight"] is not None or "weight" not in inputs)
    if is_flat and params["num_group"] is None:
        params["num_group"] = 1
    if is_flat and params["num_group"] == 0 and data.inner is None and data.spatial is not None:
        raise ParamError("num_group 0 needs the data's channels: give the whole data_shape")
    layout = params["layout"]
    data = data._replace(outer=first_known(data.outer, grad.outer))
    weight = weight._replace(outer=first_known(weight.outer, grad.inner))
    named = {"data_shape": params["data_shape"] or data.shape(layout), "weight": shapes["weight"]}
    data, weight, result = _settle_against_grad(shapes["grad"], data, weight, params, named)
    shapes = {
        "grad": result,
        "weight": grouped_shape(weight, group, params) if is_grouped else weight.shape(layout),
    }
    params["data_shape"] = data.shape(layout)
    return write_back(inputs, params, shapes, data.shape(layout))


def infer_backward_weight(inputs: Inputs, params: Params) -> TensorSpec:
    if params["kernel"] is None:
        raise ParamError("needs kernel, the spatial size of the weight")
    shapes = {name: shape_of(inputs, name) for name in ("grad", "data")}
    grad, data = settle_rank(shapes, params)
    data = data._replace(outer=first_known(data.outer, grad.outer))
    weight = Parts(grad.inner, None, grad.spatial and (None,) * len(grad.spatial))
    named = {"data": shapes["data"], "grad": shapes["grad"]}
    data, weight, result = _settle_against_grad(shapes["grad"], data, weight, params, named)
    layout = params["layout"]
    shapes = {"grad": result, "data": data.shape(layout)}
    return write_back(inputs, params, shapes, weight.shape(layout))


def infer_adder_derivative(roles: Roles, inputs: Inputs, params: Params) -> TensorSpec:
    """The inputs are one array that the operator is linear in, and then Adder's own."""
    shapes = {name: shape_of(inputs, name) for name in ("data", "weight")}
    data, weight = settle_rank(shapes, params)
    found = settle_convolution(data, weight, params, shapes)
    roles_found = zip(("image", "weight", "result"), found, strict=True)
    by_role = {role: parts.shape(params["layout"]) for role, parts in roles_found}
    name, role = next(iter(roles.inputs.items()))
    refusal = f"{name} has shape {shape_of(inputs, name)}, but needs {by_role[role]}"
    by_role[role] = same_shape(by_role[role], shape_of(inputs, name), refusal)
    shapes = {name: by_role[role] for name, role in roles.inputs.items()}
    return write_back(inputs, params, shapes, by_role[roles.output])
