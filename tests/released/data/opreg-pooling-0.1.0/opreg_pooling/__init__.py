"""An opreg plugin: the `Pooling` operator, and the backend `pooling` that computes it."""

import opreg
from opreg import when
from opreg_pooling import _kernels
from opreg_pooling._operator import POOLING, POOLING_BACKWARD


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [POOLING, POOLING_BACKWARD]


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    whole = [when.global_pool(True)]
    return [
        opreg.Kernel("pooling.reduce", "Pooling", _kernels.reduce, priority=20, requires=whole),
        opreg.Kernel("pooling.taps", "Pooling", _kernels.taps, priority=10),
        opreg.Kernel("pooling.taps", "_PoolingBackward", _kernels.taps_backward, priority=10),
    ]
