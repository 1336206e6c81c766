"""The weight's gradient for channels-first groups of very few channels and filters.

Each tap's gradient is the dot product of the output's gradient with the shifted data. Both are read
as they lie, a vector of pixels at a time. So nothing is transposed, and one filter fills the lanes.
"""

from opreg_numba._conv.common.algorithm import Algorithm
from opreg_numba._conv.row_dots import plan

_NEED = "rows whose pixels lie side by side, at stride 1"
ALGORITHMS = (Algorithm.of(plan, "RowDotsOp", ("ConvolutionBackwardWeight",), _NEED),)
