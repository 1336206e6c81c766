"""The convolutions' parameters.

A parser's docstring is the type that the operator's docs show for its parameter.
"""

from dataclasses import replace
from typing import Any

from opreg import Param, ParamError
from opreg._operators.common.params import DILATE, KERNEL, PAD, STRIDE
from opreg.extend import brief


def _target_shape(value: Any) -> Any:
    """int or tuple of int."""
    sizes = value if isinstance(value, tuple) else (value,)
    if any(type(size) is not int for size in sizes):
        raise ParamError(f"must be an integer or one integer per axis, got {brief(value)}")
    if any(sizes) and not all(sizes):
        raise ParamError(f"must be at least 1 on every axis, or 0 on all, got {brief(value)}")
    return value if any(sizes) else None


def _data_shape(value: Any) -> tuple[int | None, ...]:
    """tuple of int."""
    sizes = value if isinstance(value, tuple) else (value,)
    if any(size is not None and type(size) is not int for size in sizes):
        raise ParamError(f"must be a shape, got {brief(value)}")
    return sizes


NUM_FILTER = Param(
    "num_filter",
    int,
    "The number of filters. It is taken from the weight when absent, and checked when given.",
    minimum=0,
)
DATA_DILATE = Param(
    "data_dilate",
    tuple,
    "The step from one input element to the next: zeros fill the holes, before padding.",
    default=1,
    minimum=1,
    opt_in=True,
)
PAD_MODE = Param(
    "pad_mode",
    str,
    "What fills the padding, as `numpy.pad`'s constant, reflect, edge, wrap and symmetric do.",
    default="zeros",
    aliases=("padding_mode",),
    choices=("zeros", "reflect", "replicate", "circular", "symmetric"),
    opt_in=True,
    opt_in_values=("symmetric",),
)
NUM_GROUP = Param(
    "num_group",
    int,
    "Splits the channels and the filters into groups that are convolved apart. 0 means one group "
    "per input channel.",
    default=1,
    aliases=("groups",),
    minimum=0,
)
WORKSPACE = Param(
    "workspace",
    float,
    "A cap in MB on a call's temporary memory, beyond the output, copies of the weight or of its "
    "gradient, and one padded copy of the data. Kernels and rewrites split their work to fit, down "
    "to their smallest piece. An input that must be cast or made contiguous is copied first.",
    default=64,
    minimum=0,
    maximum=10**9,
)

NUM_GROUP_BY_WEIGHT = replace(
    NUM_GROUP,
    doc="The number of groups. It is taken from the weight when absent, and checked when given. "
    "0 means one group per input channel.",
    default=None,
)
NUM_GROUP_OF_EITHER_WEIGHT = replace(
    NUM_GROUP,
    doc="The number of groups. When absent it is the first axis of a grouped weight, or else 1. "
    "0 means one group per channel of `data_shape`.",
    default=None,
)
WANTED_KERNEL = replace(KERNEL, doc="The kernel's spatial size, which must be given.", minimum=1)
NUM_FILTER_BY_GRAD = replace(
    NUM_FILTER,
    doc="The number of filters. It is taken from `grad` when absent, and checked when given.",
)
DATA_SHAPE = Param(
    "data_shape",
    _data_shape,
    "The shape of the convolution's data, in its layout, or the spatial sizes alone. When absent, "
    "it is the smallest that gives `grad`'s shape; 'same' pads need it.",
    minimum=0,
)
TRANSPOSED_STRIDE = replace(
    STRIDE, doc="The step in the output from one input element to the next."
)
TRANSPOSED_PAD = replace(
    PAD,
    doc="What is cropped from the start and the end of each spatial axis of the output. A negative "
    "pad extends it. 'same' gives size * stride outputs, and crops an odd unit from the end, as "
    "'same_upper' does; 'same_lower' crops it from the start.",
)
TRANSPOSED_PAD_MODE = replace(
    PAD_MODE,
    doc="Only zeros, as in PyTorch, whose transposed layers have this attribute too.",
    choices=("zeros",),
    opt_in_values=(),
    added_later=True,
)
ADJ = Param(
    "adj",
    tuple,
    "Extra output at the end of each axis, below the stride or the dilation. Under 'same' and "
    "`target_shape` it is checked and then ignored.",
    default=0,
    aliases=("output_padding",),
    minimum=0,
)
TARGET_SHAPE = Param(
    "target_shape",
    _target_shape,
    "The output's spatial size, which overrides `pad` and `adj`. A surplus is cropped evenly, the "
    "odd unit from the end under 'same_upper' and otherwise from the start. A shortfall is zeros, "
    "plus the bias, at the end. All zeros means unset.",
    minimum=0,
)

WINDOW = (STRIDE, DILATE, DATA_DILATE, PAD, PAD_MODE)
MXNET_ONLY = ("cudnn_tune", "cudnn_off")
