"""The rules for spatial sizes that only convolutions have, as they involve a weight."""

from collections.abc import Mapping
from typing import Any

from opreg import ParamError, ShapeError
from opreg._operators.common.windows.axes import dilated, split_evenly
from opreg._operators.common.windows.rank import claim_of_shape, common_rank, rank_claims
from opreg._operators.common.windows.shapes import Sizes

PER_AXIS = ("kernel", "stride", "dilate", "data_dilate", "pad", "adj", "target_shape")


def spatial_rank(
    shapes: Mapping[str, Sizes | None], params: Mapping[str, Any], is_grouped: bool = False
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


def kernel_size(params: dict[str, Any], weight_sizes: Sizes) -> Sizes:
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


def smallest_image(params: dict[str, Any], result: Sizes, kernel: Sizes) -> Sizes:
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


def deconvolved_size(params: dict[str, Any], data: Sizes, kernel: Sizes) -> Sizes:
    """Return a Deconvolution's output size, and turn "same" and `target_shape` into pads."""
    _check_deconvolution(params, data)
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


def _check_deconvolution(params: dict[str, Any], data: Sizes) -> None:
    adj, stride, dilate = params["adj"], params["stride"], params["dilate"]
    if any(extra >= max(steps) for extra, *steps in zip(adj, stride, dilate, strict=True)):
        raise ParamError(f"adj {adj} must be below the stride {stride} or the dilation {dilate}")
    if 0 in data:
        raise ShapeError(f"the data's spatial size must be at least 1, got {data}")


def _crop(surplus: int, pad: Any) -> tuple[int, int]:
    """Return the pad that drops a surplus evenly, or makes up a shortfall at the end."""
    return (0, surplus) if surplus < 0 else split_evenly(surplus, pad == "same_upper")
