"""Channels-first 1x1 layers: multiplies one weight at a time by a vector of pixels.

The direct kernel would transpose the whole source and the whole target, which costs as much as the
sums do when a layer has few channels.
"""

from opreg_numba._conv.common.algorithm import CONVOLUTIONS, Algorithm
from opreg_numba._conv.pointwise import plan

ALGORITHMS = (
    Algorithm(
        name="pointwise",
        operators=CONVOLUTIONS,
        need="a channels-first 1x1 layer with a vector of pixels",
        why_unsupported=plan.why_unsupported,
        candidates=plan.candidates,
        least_cycles=plan.least_cycles,
        op=f"{__name__}.op:PointwiseOp",
    ),
)
