"""The arithmetic of a window that slides over spatial axes: ranks, pads and output sizes.

The array that the window slides over is called the image, and the array with one element for each
position of the window is called the result.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from opreg import ParamError, Problem, ShapeError
from opreg._operators.common.inference import Sizes
from opreg.sizes import largest

MAX_RANK = 6
# As in PyTorch, one integer in a tuple stands for every axis: (2,) is (2, 2) for an image.
_REPEATABLE = ("stride", "dilate", "data_dilate", "pad", "adj")

# A rank, after the words that name its source in an error: ("stride (2, 2)", 2).
RankClaim = tuple[str, int]


def laid_out(channels_last: bool, outer: Any, inner: Any, spatial: Any) -> tuple[Any, ...]:
    """Put the batch, the channels and the spatial axes in the order of a layout."""
    return (outer, *spatial, inner) if channels_last else (outer, inner, *spatial)


class Parts(NamedTuple):
    """The parts of a shape. NCHW (8, 3, 5, 7) and NHWC (8, 5, 7, 3) both have (8, 3, (5, 7)).

    Attributes:
        outer: The first axis: the batch, or a weight's filters.
        inner: The channels.
    """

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
        return None if self.spatial is None else laid_out(layout == "channels_last", *self)


def dilated(size: int, step: int) -> int:
    """Return the length that `size` elements cover when they lie `step` apart."""
    return (size - 1) * step + 1 if size else 0


def overlap(start: int, step: int, count: int, size: int) -> tuple[slice, slice]:
    """Find which of `count` positions, `step` apart from `start`, lie on an axis of `size`.

    Return them as a slice of the axis, and as a slice of the positions. Both may be empty. Of the
    positions -1, 1, 3 and 5, an axis of 4 has [1:5:2], which are the positions [1:3].
    """
    first = max(0, -(start // step))
    stop = max(first, min(count, -((start - size) // step)))
    return slice(start + first * step, start + stop * step, step), slice(first, stop)


def split_evenly(total: int, odd_unit_last: bool) -> tuple[int, int]:
    """Split a total into (before, after): 5 gives (2, 3) if the odd unit goes last."""
    small, large = total // 2, total - total // 2
    return (small, large) if odd_unit_last else (large, small)


def result_size(params: dict[str, Any], image: Sizes, kernel: Sizes) -> Sizes:
    """Return how many windows fit on each axis: 3, for a kernel of 3 at stride 2 on a size of 7.

    A `pad` of "same" in `params` is replaced by numbers, if enough sizes are known.
    """
    pad, pad_mode = params["pad"], params.get("pad_mode", "zeros")
    data_dilate = params.get("data_dilate", (1,) * len(image))
    pairs: list[tuple[int, int] | None] = []
    result: list[int | None] = []
    for axis, (size, taps) in enumerate(zip(image, kernel, strict=True)):
        stride = params["stride"][axis]
        if size == 0 and pad_mode != "zeros":
            raise ShapeError(f"pad_mode {pad_mode} needs data, but axis {axis} is empty")
        length = None if size is None else dilated(size, data_dilate[axis])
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
    """Return the pad that gives ceil(length / stride) windows, or None if it is not known yet."""
    if span is None or (length is None and stride > 1):
        return None
    last_window = -1 if length is None else (-(-length // stride) - 1) * stride - length
    return split_evenly(largest(last_window + span, 0), word == "same_upper")


def claim_of_shape(name: str, shape: Sizes, leading: int = 2) -> RankClaim:
    """Return the rank of an array that has `leading` axes beside its spatial ones."""
    if not 1 <= len(shape) - leading <= MAX_RANK:
        raise ShapeError(
            f"{name} needs {leading} leading axes and 1 to {MAX_RANK} spatial axes, so rank "
            f"{leading + 1} to {MAX_RANK + leading}, but {shape} has rank {len(shape)}"
        )
    return f"{name} {shape}", len(shape) - leading


def _is_repeatable(name: str, value: Any) -> bool:
    is_single = isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], int)
    return is_single and name in _REPEATABLE


def rank_claims(
    of_shapes: list[RankClaim], params: Mapping[str, Any], per_axis: Iterable[str]
) -> list[RankClaim]:
    """Add the ranks implied by a layout such as NCHW, and by the parameters in `per_axis`.

    A stride such as (2,) fits any rank, so it implies rank 1 only if nothing else tells.
    """
    claims: list[RankClaim] = list(of_shapes)
    weak: list[RankClaim] = []
    if layout_rank := getattr(params["layout"], "rank", None):
        claims.append((f"layout {params['layout'].spelling}", layout_rank))
    for name in per_axis:
        if isinstance(value := params.get(name), tuple):
            claim = f"{name} {value}", len(value)
            (weak if _is_repeatable(name, value) else claims).append(claim)
    return claims or weak


def common_rank(claims: list[RankClaim]) -> int | None:
    """Return the rank that all the claims give, or raise `ParamError` if two differ."""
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


def repeat_per_axis(params: dict[str, Any], per_axis: Iterable[str], rank: int) -> None:
    """Give each parameter in `per_axis` one value per axis, and each numeric pad two sides.

    At rank 2, a stride of 2 becomes (2, 2), and a pad of 1 becomes ((1, 1), (1, 1)).
    """
    for name in per_axis:
        if isinstance(params.get(name), int):
            params[name] = (params[name],) * rank
        elif _is_repeatable(name, params.get(name)):
            params[name] *= rank
    if isinstance(params["pad"], tuple):
        params["pad"] = tuple(p if isinstance(p, tuple) else (p, p) for p in params["pad"])


def _rank(problem: Problem) -> int:
    """The number of spatial axes."""
    return len(problem.params.kernel)


def _batch(problem: Problem) -> Any:
    """The number of images."""
    return problem.inputs.get("data", problem.output).shape[0]


# What a kernel's conditions can test beside the parameters, as in `when.rank(2)`.
WINDOW_FACTS = {"rank": _rank, "batch": _batch}
