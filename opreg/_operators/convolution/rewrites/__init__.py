"""The ways to run a convolution on a kernel that takes only a simpler one.

The names in the plural are pairs of rewrites, as `pieces.in_pieces_or_whole` makes them.
"""

from opreg._operators.convolution.rewrites.cropping import CROPS
from opreg._operators.convolution.rewrites.flattening import AS_CONVOLUTION, FLATTEN_GROUPS
from opreg._operators.convolution.rewrites.forward_image import IMAGE_FORWARD_FORMS
from opreg._operators.convolution.rewrites.forward_weight import WEIGHT_FORWARD_FORMS
from opreg._operators.convolution.rewrites.padding import PAD_BY_MODE, PAD_EXPLICITLY
from opreg._operators.convolution.rewrites.splitting import GROUP_SPLITS
from opreg._operators.convolution.rewrites.transposing import LAYOUT_TRANSPOSES
from opreg._operators.convolution.rewrites.widening import WIDEN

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
