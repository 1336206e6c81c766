"""Channels-last depthwise layers: reads vectors of channels in place, and skips the padding."""

from opreg_numba._conv.common.algorithm import CONVOLUTIONS, Algorithm
from opreg_numba._conv.strips import plan

ALGORITHMS = (
    Algorithm(
        name="strips",
        operators=CONVOLUTIONS,
        need="a channels-last depthwise layer with a vector of channels",
        why_unsupported=plan.why_unsupported,
        candidates=plan.candidates,
        least_cycles=plan.least_cycles,
        op=f"{__name__}.op:StripOp",
    ),
)
