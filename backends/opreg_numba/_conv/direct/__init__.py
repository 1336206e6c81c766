"""The plain sum, for any layer: multiplies one input value at a time by a vector of filters.

Its variant for depthwise layers multiplies a vector of channels by a vector of their weights.
"""

from functools import partial

from opreg_numba._conv.common.algorithm import CONVOLUTIONS, Algorithm
from opreg_numba._conv.direct import plan

DIRECT = Algorithm(
    name="direct",
    operators=(*CONVOLUTIONS, "Adder"),
    need="a window that fits in memory",
    why_unsupported=lambda _: None,
    candidates=plan.candidates,
    least_cycles=plan.least_cycles,
    op=f"{__name__}.op:GatherOp",
    takes_narrow=True,
    resized=plan.resized,
)
DEPTHWISE = DIRECT._replace(
    name="depthwise",
    need="one channel in each group",
    why_unsupported=plan.why_not_depthwise,
    candidates=partial(plan.candidates, is_depthwise=True),
    least_cycles=partial(plan.least_cycles, is_depthwise=True),
)
ALGORITHMS = (
    DIRECT,
    DEPTHWISE,
    DIRECT._replace(operators=("AdderBackwardData",), op=f"{__name__}.op:AdderDataGradientOp"),
)
