"""The weight's gradient, by the direct sum or by Winograd's method.

It runs the same gather tile as a convolution does, but sums over the pixels, not over the taps.
"""

from functools import partial

from opreg_numba._conv import direct, winograd
from opreg_numba._conv.common.algorithm import Algorithm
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


ALGORITHMS = (
    direct.DIRECT._replace(
        operators=(_OPERATOR, "AdderBackwardWeight"), candidates=plan.direct_candidates, op=_OP
    ),
    direct.DEPTHWISE._replace(
        operators=(_OPERATOR,),
        candidates=partial(plan.direct_candidates, is_depthwise=True),
        op=_OP,
    ),
    *map(_winograd, winograd.TILES),
)
