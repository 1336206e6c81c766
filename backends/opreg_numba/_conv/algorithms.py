"""The algorithms that each operator can run on, and what each asks of a problem."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.direct import plan as gather
from opreg_numba._conv.pointwise import plan as pointwise
from opreg_numba._conv.rows import plan as rows
from opreg_numba._conv.strips import plan as strips
from opreg_numba._conv.subpixel import plan as subpixel
from opreg_numba._conv.weight_gradient import plan as weight_gradient
from opreg_numba._conv.winograd import axes
from opreg_numba._conv.winograd import plan as winograd

_WINOGRAD_TILES = (2, 3, 4, 5, 6, 8)
# A transform must gain this much to be worth its rounding error and its longer compilation.
_TRANSFORM_FACTOR, _TRANSFORM_CYCLES = 1.03, 5000
# Tiles of 8 round about three times as much as tiles of 6, which a deep network compounds.
_TILE_FACTORS = {8: 1.1}


class Algorithm(NamedTuple):
    """One way to run an operator, which becomes one kernel.

    Attributes:
        need: What it takes of a problem, in words.
        why_unsupported: Says what a problem has that it cannot take, if anything.
        least_cycles: A quick lower bound, which spares planning what cannot win.
        op: The module and the class that run a plan.
        may_recompute: Whether it hands a call with a NaN or an Inf to the direct kernel.
        handicap: A factor on its estimate, and cycles added to that, when it is weighed.
    """

    need: str
    why_unsupported: Callable[[Correlation], str | None]
    least_cycles: Callable[[Correlation], float]
    candidates: Callable[[Correlation], Iterator[Any]]
    op: str
    is_transform: bool = False
    may_recompute: bool = False
    handicap: tuple[float, float] = (1, 0)


def _not_depthwise(work: Correlation) -> str | None:
    group_stride, filter_stride, _ = work.weight_strides
    if work.channels != 1:
        return f"{work.channels} channels in a group"
    is_even = work.filters == 1 or group_stride == work.filters * filter_stride
    return None if is_even else "a weight whose filters are interleaved"


_DIRECT = Algorithm(
    "a window that fits in memory",
    lambda _: None,
    gather.least_cycles,
    gather.candidates,
    "direct.GatherOp",
)
_DEPTHWISE = Algorithm(
    "one channel in each group",
    _not_depthwise,
    partial(gather.least_cycles, is_depthwise=True),
    partial(gather.candidates, is_depthwise=True),
    "direct.GatherOp",
)


def _winograd(outputs: int) -> Algorithm:
    return Algorithm(
        f"a kernel that tiles of {outputs} can cover accurately",
        partial(axes.why_unsupported, outputs=outputs),
        partial(winograd.least_cycles, outputs=outputs),
        partial(winograd.candidates, outputs=outputs),
        "winograd.WinogradOp",
        is_transform=True,
        may_recompute=True,
        handicap=(_TRANSFORM_FACTOR * _TILE_FACTORS.get(outputs, 1.0), _TRANSFORM_CYCLES),
    )


_FORWARD = {
    "direct": _DIRECT,
    "depthwise": _DEPTHWISE,
    "pointwise": Algorithm(
        "a channels-first 1x1 layer with a vector of pixels",
        pointwise.why_unsupported,
        pointwise.least_cycles,
        pointwise.candidates,
        "pointwise.PointwiseOp",
    ),
    "rows": Algorithm(
        f"a stride of at most {rows.MAX_LANE_STRIDE} along the last axis",
        rows.why_unsupported,
        rows.least_cycles,
        rows.candidates,
        "rows.RowOp",
    ),
    "strips": Algorithm(
        "a channels-last depthwise layer with a vector of channels",
        strips.why_unsupported,
        strips.least_cycles,
        strips.candidates,
        "strips.StripOp",
    ),
    **{f"winograd{outputs}": _winograd(outputs) for outputs in _WINOGRAD_TILES},
}


def _subpixel(inner: Algorithm) -> Algorithm:
    return inner._replace(
        need="a stride whose phases can count as filters",
        why_unsupported=partial(subpixel.why_unsupported, of_inner=inner.why_unsupported),
        least_cycles=lambda work: inner.least_cycles(subpixel.folded(work)),
        candidates=partial(subpixel.candidates, of_inner=inner.candidates),
        may_recompute=True,
        op="subpixel.SubpixelOp",
    )


_TRANSPOSED = _FORWARD | {
    "subpixel": _subpixel(_DIRECT),
    "subpixel_winograd": _subpixel(_winograd(4)),
}

_GRADIENT_OP = "weight_gradient.WeightGradientOp"
_WEIGHT_GRADIENT = {
    "direct": _DIRECT._replace(candidates=weight_gradient.direct_candidates, op=_GRADIENT_OP),
    "depthwise": _DEPTHWISE._replace(
        candidates=partial(weight_gradient.direct_candidates, is_depthwise=True), op=_GRADIENT_OP
    ),
    **{
        f"winograd{outputs}": _winograd(outputs)._replace(
            why_unsupported=partial(axes.why_unsupported, outputs=outputs, is_gradient=True),
            least_cycles=partial(weight_gradient.least_winograd_cycles, outputs=outputs),
            candidates=partial(weight_gradient.winograd_candidates, outputs=outputs),
            op=_GRADIENT_OP,
        )
        for outputs in _WINOGRAD_TILES
    },
}

ALGORITHMS = {
    "Convolution": _FORWARD,
    "Deconvolution": _TRANSPOSED,
    "ConvolutionBackwardData": _TRANSPOSED,
    "ConvolutionBackwardWeight": _WEIGHT_GRADIENT,
    "Adder": {"direct": _DIRECT, "depthwise": _DEPTHWISE},
    "_AdderBackwardData": {"direct": _DIRECT._replace(op="direct.AdderDataGradientOp")},
    "_AdderBackwardWeight": {"direct": _WEIGHT_GRADIENT["direct"]},
}
