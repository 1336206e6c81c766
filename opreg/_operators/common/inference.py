"""The steps of inference that several families take. None stands for what is not known.

To settle a parameter is to check it against the shapes, and store its final value in `params`.
"""

from itertools import zip_longest
from typing import Any

from opreg import ParamError, ShapeError, TensorSpec
from opreg._operators.common.activations import settle_activation
from opreg._operators.common.dtypes import output_dtype

Sizes = tuple[int | None, ...]
Inputs = dict[str, TensorSpec]
Params = dict[str, Any]
Shapes = dict[str, Sizes | None]

FROM_THE_END = "Kernels see it counted from the end, so the last axis is always -1."


def agree(what: str, *claims: tuple[str, int | None]) -> int | None:
    """Return the size that the (source, size) pairs give, or raise `ShapeError` if two differ."""
    known = [(source, size) for source, size in claims if size is not None]
    for source, size in known[1:]:
        if size != known[0][1]:
            raise ShapeError(f"{what} is {known[0][1]} by {known[0][0]}, but {size} by {source}")
    return known[0][1] if known else None


def shape_of(inputs: Inputs, name: str) -> Sizes | None:
    shape: Sizes | None = inputs[name].shape if name in inputs else None
    return shape


def settle_bias(inputs: Inputs, params: Params) -> int | None:
    """Settle `no_bias`, and return the length of the bias if that is known."""
    if params["no_bias"] and "bias" in inputs:
        raise ParamError("no_bias is True, but a bias was passed")
    if params["no_bias"] is None:
        # A caller who leaves out the weight, to have it inferred, gets a bias inferred too.
        params["no_bias"] = "bias" not in inputs and "weight" in inputs
    shape = shape_of(inputs, "bias")
    if shape is not None and len(shape) != 1:
        raise ShapeError(f"bias must have one axis, with a value per filter, got shape {shape}")
    return None if shape is None else shape[0]


def same_shape(found: Sizes | None, given: Sizes | None, refusal: str) -> Sizes | None:
    """Return the sizes that either of two shapes tells, or raise `ShapeError` if they differ."""
    if found is None or given is None:
        return given if found is None else found
    pairs = list(zip(found, given, strict=False))
    if len(found) != len(given) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise ShapeError(refusal)
    return tuple(told if size is None else size for size, told in pairs)


def broadcast(*shapes: Sizes) -> Sizes | None:
    """Return the shape to which these broadcast together, or None if they do not."""
    result: list[int | None] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        known = [size for size in sizes if size is not None and size != 1]
        if any(size != known[0] for size in known):
            return None
        result.append(known[0] if known else None if None in sizes else 1)
    return tuple(reversed(result))


def broadcasts_to(shape: Sizes, full: Sizes) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(to is None or n in (None, 1, to) for n, to in pairs)


def write_back(inputs: Inputs, params: Params, shapes: Shapes, output: Sizes | None) -> TensorSpec:
    """Write the inferred shapes back, fill in unknown dtypes, and return the output."""
    dtype = output_dtype(inputs)
    if "activation" in params:
        # Without the data, as in `bind`, integer weights may yet give floats.
        settle_activation(params["activation"], params, dtype if "data" in inputs else None)
    if params.get("no_bias") is False:
        filters = params["num_filter" if "num_filter" in params else "num_hidden"]
        shapes = shapes | {"bias": (filters,)}
    if "residual" in inputs:
        given = shape_of(inputs, "residual")
        refusal = f"residual must have the output's shape {output}, got {given}"
        output = same_shape(output, given, refusal)
        shapes = shapes | {"residual": output}
    for name, shape in shapes.items():
        own = inputs[name].dtype if name in inputs else None
        if own is None or shape != inputs[name].shape:
            inputs[name] = TensorSpec(shape, dtype if own is None else own)
    return TensorSpec(output, dtype)


def _from_the_end(axis: int, data: TensorSpec) -> int:
    rank = len(data.shape)
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for data of shape {data.shape}")
    return axis % rank - rank


def settle_axis(data: TensorSpec, params: dict[str, Any]) -> None:
    if data.shape is not None:
        params["axis"] = _from_the_end(params["axis"], data)


def settle_axes(data: TensorSpec, params: dict[str, Any]) -> None:
    """Make a sorted tuple of one axis, of several, or of None, which stands for all."""
    if data.shape is None:
        return
    given = range(len(data.shape)) if params["axis"] is None else params["axis"]
    axes = [_from_the_end(axis, data) for axis in ([given] if isinstance(given, int) else given)]
    if len(set(axes)) < len(axes):
        raise ParamError(f"axis {given} names an axis twice, for data of shape {data.shape}")
    params["axis"] = tuple(sorted(axes))
