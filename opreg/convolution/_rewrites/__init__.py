"""The ways to run a convolution on a kernel that takes only a simpler one.

The names in the plural are pairs of rewrites, as `pieces.in_pieces_or_whole` makes them.
"""

from opreg.convolution._rewrites.cropping import CROPS
from opreg.convolution._rewrites.flattening import AS_CONVOLUTION, FLATTEN_GROUPS
from opreg.convolution._rewrites.forward_image import IMAGE_FORWARD_FORMS
from opreg.convolution._rewrites.forward_weight import WEIGHT_FORWARD_FORMS
from opreg.convolution._rewrites.padding import PAD_BY_MODE, PAD_EXPLICITLY
from opreg.convolution._rewrites.splitting import GROUP_SPLITS
from opreg.convolution._rewrites.transposing import LAYOUT_TRANSPOSES
from opreg.convolution._rewrites.widening import WIDEN

__all__ = [
    "AS_CONVOLUTION",
    "CROPS",
    "FLATTEN_GROUPS",
    "GROUP_SPLITS",
    "IMAGE_FORWARD_FORMS",
    "LAYOUT_TRANSPOSES",
    "PAD_BY_MODE",
    "PAD_EXPLICITLY",
    "WEIGHT_FORWARD_FORMS",
    "WIDEN",
]
