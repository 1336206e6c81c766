"""The parameters of `Pooling`, which its helpers share."""

from dataclasses import replace

from opreg import Param
from opreg._operators.common.windows.params import DILATE, LAYOUT, PAD, STRIDE

PARAMS = (
    Param("kernel", tuple, "The window's size. It is needed unless `global_pool`.", minimum=1),
    Param(
        "pool_type",
        str,
        "What a window gives: its maximum, its average or its sum.",
        default="max",
        choices=("max", "avg", "sum"),
        opt_in_values=("sum",),
    ),
    STRIDE,
    PAD,
    replace(DILATE, opt_in=True),
    Param(
        "global_pool",
        bool,
        "Pool each whole image, and ignore the parameters that describe a window.",
        default=False,
    ),
    Param(
        "pooling_convention",
        str,
        "Whether the number of windows is rounded down ('valid') or up ('full').",
        default="valid",
        choices=("valid", "full"),
        opt_in=True,
    ),
    Param("count_include_pad", bool, "Whether an average counts padding as zeros.", default=True),
    replace(LAYOUT, doc="Channels-last moves the channel axis of the data and the output last."),
)

# MXNet writes these among the attributes. `p_value` serves only its pool_type "lp".
MXNET_ONLY = ("cudnn_off", "p_value")
