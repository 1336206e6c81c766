"""The ways to run a convolution on a kernel that takes only a simpler one."""

from opreg.convolution._rewrites.cropping import CROP_EXPLICITLY
from opreg.convolution._rewrites.flattening import AS_CONVOLUTION, FLATTEN_GROUPS
from opreg.convolution._rewrites.forward_image import IMAGE_BY_FORWARD
from opreg.convolution._rewrites.forward_weight import WEIGHT_BY_FORWARD
from opreg.convolution._rewrites.padding import PAD_BY_MODE, PAD_EXPLICITLY
from opreg.convolution._rewrites.splitting import SPLIT_GROUPS
from opreg.convolution._rewrites.transposing import TRANSPOSE_LAYOUT
from opreg.convolution._rewrites.widening import WIDEN
from opreg.convolution._rewrites.widening_by_batch import WIDEN_BY_BATCH

__all__ = [
    "AS_CONVOLUTION",
    "CROP_EXPLICITLY",
    "FLATTEN_GROUPS",
    "IMAGE_BY_FORWARD",
    "PAD_BY_MODE",
    "PAD_EXPLICITLY",
    "SPLIT_GROUPS",
    "TRANSPOSE_LAYOUT",
    "WEIGHT_BY_FORWARD",
    "WIDEN",
    "WIDEN_BY_BATCH",
]
