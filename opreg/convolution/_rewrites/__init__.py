"""The ways to run a convolution on a kernel that takes only a simpler one."""

from opreg.convolution._rewrites.flattening import AS_CONVOLUTION, FLATTEN_GROUPS
from opreg.convolution._rewrites.padding import PAD_BY_MODE, PAD_EXPLICITLY
from opreg.convolution._rewrites.widening import WIDEN
from opreg.convolution._rewrites.widening_by_batch import WIDEN_BY_BATCH

__all__ = [
    "AS_CONVOLUTION",
    "FLATTEN_GROUPS",
    "PAD_BY_MODE",
    "PAD_EXPLICITLY",
    "WIDEN",
    "WIDEN_BY_BATCH",
]
