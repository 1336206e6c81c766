"""The arithmetic of the spatial axes: rank, per-axis parameters, pads and output sizes."""

from collections.abc import Mapping
from typing import Any

from opreg import ParamError, ShapeError

MAX_RANK = 6

Sizes = tuple[int | None, ...]

_PER_AXIS = ("kernel", "stride", "dilate", "data_dilate", "pad", "adj", "target_shape")


def agree(what: str, *claims: tuple[str, int | None]) -> int | None:
    """Return the size that every source with an opinion gives, or raise `ShapeError`."""
    known = [(source, size) for source, size in claims if size is not None]
    for source, size in known[1:]:
        if size != known[0][1]:
            raise ShapeError(f"{what} is {known[0][1]} by {known[0][0]}, but {size} by {source}")
    return known[0][1] if known else None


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
    claims = []
    for name, shape, leading in known[:1]:
        if not 1 <= len(shape) - leading <= MAX_RANK:
            raise ShapeError(
                f"{name} needs {leading} leading axes and 1 to {MAX_RANK} spatial axes, so rank "
                f"{leading + 1} to {MAX_RANK + leading}, but {shape} has rank {len(shape)}"
            )
        claims.append((f"{name} {shape}", len(shape) - leading))
    if layout_rank := getattr(params["layout"], "rank", None):
        claims.append((f"layout {params['layout'].spelling}", layout_rank))
    for name in _PER_AXIS:
        if isinstance(params.get(name), tuple):
            claims.append((f"{name} {params[name]}", len(params[name])))
    return _common_rank(claims)


def _common_rank(claims: list[tuple[str, int]]) -> int | None:
    if not claims:
        return None
    first, rank = claims[0]
    if rank > MAX_RANK:
        raise ParamError(f"{first} has {rank} spatial axes, but at most {MAX_RANK} are supported")
    for source, other in claims[1:]:
        if other != rank:
            hint = ""
            if source.startswith("pad ") and other == 2 * rank:
                hint = (
                    "; a flat list of pads is refused, as ONNX and PyTorch order it differently: "
                    "give a (before, after) pair per axis"
                )
            raise ParamError(f"{source} is for {other} spatial axes, but {first} has {rank}{hint}")
    return rank


def spread_over_axes(params: dict[str, Any], rank: int) -> None:
    """Give each per-axis parameter one value per axis, and each numeric pad two sides."""
    for name in _PER_AXIS:
        if isinstance(params.get(name), int):
            params[name] = (params[name],) * rank
    if isinstance(params["pad"], tuple):
        params["pad"] = tuple(p if isinstance(p, tuple) else (p, p) for p in params["pad"])


def kernel_size(params: dict[str, Any], weight_sizes: Sizes) -> Sizes:
    """Settle `kernel` between the parameter and the weight."""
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


def dilated(size: int, step: int) -> int:
    """Return the length that `size` elements cover when they lie `step` apart."""
    return (size - 1) * step + 1 if size else 0


def split_evenly(total: int, odd_unit_last: bool) -> tuple[int, int]:
    small, large = total // 2, total - total // 2
    return (small, large) if odd_unit_last else (large, small)


def convolved_size(params: dict[str, Any], image: Sizes, kernel: Sizes) -> Sizes:
    """Return a convolution's output size, and make "same" explicit if the sizes allow."""
    pad = params["pad"]
    pairs: list[tuple[int, int] | None] = []
    result: list[int | None] = []
    for axis, (size, taps) in enumerate(zip(image, kernel, strict=True)):
        stride = params["stride"][axis]
        if size == 0 and params["pad_mode"] != "zeros":
            raise ShapeError(f"pad_mode {params['pad_mode']} needs data, but axis {axis} is empty")
        length = None if size is None else dilated(size, params["data_dilate"][axis])
        span = None if taps is None else dilated(taps, params["dilate"][axis])
        pair = _same_pad(pad, length, span, stride) if isinstance(pad, str) else pad[axis]
        pairs.append(pair)
        if length is None:
            result.append(None)
        elif span is None or pair is None:
            result.append(-(-length // stride) if isinstance(pad, str) else None)
        elif span > length + sum(pair):
            raise ShapeError(
                f"on spatial axis {axis} the kernel spans {span} (size {taps}, dilate "
                f"{params['dilate'][axis]}), more than the padded input's {length + sum(pair)} "
                f"(size {length}, pad {pair})"
            )
        else:
            result.append((length + sum(pair) - span) // stride + 1)
    if None not in pairs:
        params["pad"] = tuple(pairs)
    return tuple(result)


def smallest_image(params: dict[str, Any], result: Sizes, kernel: Sizes) -> Sizes:
    """Return the least size from which a convolution with explicit pads gives this much."""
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


def _same_pad(
    word: str, length: int | None, span: int | None, stride: int
) -> tuple[int, int] | None:
    if span is None or (length is None and stride > 1):
        return None
    last_window = -1 if length is None else (-(-length // stride) - 1) * stride - length
    return split_evenly(max(last_window + span, 0), word == "same_upper")
