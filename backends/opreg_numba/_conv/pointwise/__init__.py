"""Channels-first 1x1 layers: multiplies one weight at a time by a vector of pixels.

The direct kernel would transpose the whole source and the whole target, which costs as much as the
sums do when a layer has few channels.
"""

from opreg_numba._conv.common.algorithm import CONVOLUTIONS, Algorithm
from opreg_numba._conv.pointwise import plan

_NEED = "a channels-first 1x1 layer with a vector of pixels"
ALGORITHMS = (Algorithm.of(plan, "PointwiseOp", CONVOLUTIONS, _NEED, takes_narrow=True),)
