"""Channels-first layers with few channels and many filters, such as the stem of a network.

Such a layer has few terms for each output, so the direct kernel would spend as long transposing
its results as summing them. This one spells out the windows instead, a few hundred pixels at a
time, and then writes each filter's plane in order.
"""

from opreg_numba._conv.columns import plan
from opreg_numba._conv.common.algorithm import Algorithm

ALGORITHMS = (
    Algorithm(
        name="columns",
        operators=("Convolution",),
        need="a channels-first layer with a vector of pixels in each image",
        why_unsupported=plan.why_unsupported,
        candidates=plan.candidates,
        least_cycles=plan.least_cycles,
        op=f"{__name__}.op:ColumnsOp",
    ),
)
