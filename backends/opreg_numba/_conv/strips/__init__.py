"""Channels-last depthwise layers: reads vectors of channels in place, and skips the padding."""

from opreg_numba._conv.common.algorithm import CONVOLUTIONS, Algorithm
from opreg_numba._conv.strips import plan

_NEED = "a channels-last depthwise layer with a vector of channels"
ALGORITHMS = (Algorithm.of(plan, "StripOp", CONVOLUTIONS, _NEED, takes_narrow=True),)
