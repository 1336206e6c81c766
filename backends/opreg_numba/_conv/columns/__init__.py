"""Channels-first layers with few channels and many filters, such as the stem of a network.

Such a layer has few terms for each output, so the direct kernel would spend as long transposing
its results as summing them. This one spells out the windows instead, a few hundred pixels at a
time, and then writes each filter's plane in order.
"""

from opreg_numba._conv.columns import plan
from opreg_numba._conv.common.algorithm import Algorithm

_NEED = "a channels-first layer with a vector of pixels in each image"
ALGORITHMS = (Algorithm.of(plan, "ColumnsOp", ("Convolution",), _NEED, takes_narrow=True),)
