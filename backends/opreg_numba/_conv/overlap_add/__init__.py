"""Transposed layers as one matrix product, whose rows are then added to their windows.

An inverse STFT has one filter of 1024 taps at stride 512. The product counts those taps as 1024
filters, which fill whole vectors. It also never multiplies padding, which suits a small input
under a large kernel.
"""

from opreg_numba._conv.common.algorithm import TRANSPOSED, Algorithm
from opreg_numba._conv.overlap_add import plan

_NEED = "several taps and no data dilation"
ALGORITHMS = (Algorithm.of(plan, "OverlapAddOp", TRANSPOSED, _NEED),)
