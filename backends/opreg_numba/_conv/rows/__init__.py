"""Layers with few channels in a group: multiplies one weight at a time by a vector along a row.

It serves channels-first depthwise layers, and filters on images and signals, which have too few
filters to fill a vector.
"""

from opreg_numba._conv.common.algorithm import CONVOLUTIONS, Algorithm
from opreg_numba._conv.rows import plan

_NEED = f"a stride of at most {plan.MAX_STRIDE} along the last axis"
ROWS = Algorithm.of(plan, "RowOp", CONVOLUTIONS, _NEED, takes_narrow=True)
ALGORITHMS = (ROWS,)
