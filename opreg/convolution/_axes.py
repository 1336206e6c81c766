"""The arithmetic of the spatial axes: rank, per-axis parameters, pads and output sizes."""

from collections.abc import Mapping
from typing import Any

from opreg import ParamError, ShapeError

MAX_RANK = 6

Sizes = tuple[int | None, ...]

_PER_AXIS = ("kernel", "stride", "dilate", "data_dilate", "pad")


def agree(what: str, *claims: tuple[str, int | None]) -> int | None:
    """Return the size that every source with an opinion gives, or raise `ShapeError`."""
    known = [(source, size) for source, size in claims if size is not None]
    for source, size in known[1:]:
        if size != known[0][1]:
            raise ShapeError(f"{what} is {known[0][1]} by {known[0][0]}, but {size} by {source}")
    return known[0][1] if known else None


def spatial_rank(shapes: Mapping[str, Sizes | None], params: Mapping[str, Any]) -> int | None:
    """Return the number of spatial axes that the shapes and the parameters agree on."""
    known = [(name, shape) for name, shape in shapes.items() if shape is not None]
    for name, shape in known[1:]:
        first, first_shape = known[0]
        if len(shape) != len(first_shape):
            hint = f"; if the batch axis is missing, pass x[None] as the {first}"
            raise ShapeError(
                f"{first} {first_shape} has rank {len(first_shape)}, but {name} {shape} has rank "
                f"{len(shape)}{hint if len(first_shape) == len(shape) - 1 else ''}"
            )
    claims = []
    for name, shape in known[:1]:
        if not 1 <= len(shape) - 2 <= MAX_RANK:
            raise ShapeError(
                f"{name} needs two leading axes and 1 to {MAX_RANK} spatial axes, so rank 3 to "
                f"{MAX_RANK + 2}, but {shape} has rank {len(shape)}"
            )
        claims.append((f"{name} {shape}", len(shape) - 2))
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


def _same_pad(
    word: str, length: int | None, span: int | None, stride: int
) -> tuple[int, int] | None:
    if span is None or (length is None and stride > 1):
        return None
    last_window = -1 if length is None else (-(-length // stride) - 1) * stride - length
    return split_evenly(max(last_window + span, 0), word == "same_upper")
