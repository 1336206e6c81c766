"""The weight's gradient, by the direct sum, by Winograd's method or on AMX.

It runs the same tiles as a convolution does, but sums over the pixels, not over the taps.
"""

from functools import partial

from opreg_numba._conv import direct, split, winograd
from opreg_numba._conv.common.algorithm import Algorithm
from opreg_numba._conv.direct.plan import least_summing
from opreg_numba._conv.weight_gradient import plan
from opreg_numba._conv.winograd import axes
from opreg_numba._products.gains import MARGIN

_OPERATOR, _OP = "ConvolutionBackwardWeight", f"{__name__}.op:WeightGradientOp"


def _winograd(outputs: int) -> Algorithm:
    return winograd.with_tiles_of(outputs)._replace(
        operators=(_OPERATOR,),
        why_unsupported=partial(axes.why_unsupported, outputs=outputs, is_gradient=True),
        candidates=partial(plan.winograd_candidates, outputs=outputs),
        least_cycles=partial(plan.least_winograd_cycles, outputs=outputs),
        op=_OP,
    )


def _plain(like: Algorithm, *operators: str) -> Algorithm:
    is_depthwise = like is direct.DEPTHWISE
    candidates = partial(plan.direct_candidates, is_depthwise=is_depthwise)
    bound = partial(least_summing, is_depthwise=is_depthwise)
    return like._replace(operators=operators, candidates=candidates, least_cycles=bound, op=_OP)


ALGORITHMS = (
    _plain(direct.DIRECT, _OPERATOR, "AdderBackwardWeight"),
    _plain(direct.DEPTHWISE, _OPERATOR),
    *map(_winograd, winograd.TILES),
    Algorithm(
        name="split",
        operators=(_OPERATOR,),
        need="sums in float32",
        why_unsupported=plan.why_not_split,
        candidates=plan.split_candidates,
        least_cycles=plan.least_split_cycles,
        op=_OP,
        is_transform=True,
        may_recompute=True,
        handicap=(MARGIN, 5000),
        unit=split.AMX,
    ),
)
