"""An opreg plugin: the `LRN` operator, and the backend `lrn` that computes it."""

import opreg
from opreg import when
from opreg_lrn import _kernels
from opreg_lrn._operator import LRN, LRN_BACKWARD


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [LRN, LRN_BACKWARD]


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return [
        opreg.Kernel("lrn.roots", "LRN", _kernels.roots, priority=20, requires=[when.beta(0.75)]),
        opreg.Kernel("lrn.power", "LRN", _kernels.power, priority=10),
        opreg.Kernel("lrn.power", "_LRNBackward", _kernels.power_backward, priority=10),
    ]
