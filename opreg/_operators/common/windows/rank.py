"""Finds a call's rank, the number of its spatial axes, and gives parameters that many values."""

from collections.abc import Iterable, Mapping
from typing import Any

from opreg import ParamError, ShapeError
from opreg._operators.common.windows.shapes import Sizes

MAX_RANK = 6
# As in PyTorch, one integer in a tuple stands for every axis: (2,) is (2, 2) for an image.
_REPEATABLE = ("stride", "dilate", "data_dilate", "pad", "adj")

# A rank, after the words that name its source in an error: ("stride (2, 2)", 2).
RankClaim = tuple[str, int]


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
            (weak if _is_repeatable(name, value) else claims).append(
                (f"{name} {value}", len(value))
            )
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
