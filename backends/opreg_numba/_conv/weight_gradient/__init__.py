"""The weight's gradient, by the direct sum or by Winograd's method.

It runs the same gather tile as a convolution does, but sums over the pixels, not over the taps.
"""

from functools import partial

from opreg_numba._conv import direct, winograd
from opreg_numba._conv.common.algorithm import Algorithm
from opreg_numba._conv.direct.plan import least_summing
from opreg_numba._conv.weight_gradient import plan
from opreg_numba._conv.winograd import axes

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
)
