"""The weight's gradient for channels-first groups of very few channels and filters.

Each tap's gradient is the dot product of the output's gradient with the shifted data. Both are read
as they lie, a vector of pixels at a time. So nothing is transposed, and one filter fills the lanes.
"""

from opreg_numba._conv.common.algorithm import Algorithm
from opreg_numba._conv.row_dots import plan

ALGORITHMS = (
    Algorithm(
        name="row_dots",
        operators=("ConvolutionBackwardWeight",),
        need="rows whose pixels lie side by side, at stride 1",
        why_unsupported=plan.why_unsupported,
        candidates=plan.candidates,
        least_cycles=plan.least_cycles,
        op=f"{__name__}.op:RowDotsOp",
    ),
)
