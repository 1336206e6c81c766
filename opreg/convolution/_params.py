"""The parameters that the family shares."""

from dataclasses import replace
from typing import Any

from opreg import Param, ParamError
from opreg._errors import brief, suggestion
from opreg.activation import ACTIVATIONS

_PAD_WORDS: dict[str, int | str] = {
    "valid": 0,
    "same": "same_upper",
    "same_upper": "same_upper",
    "same_lower": "same_lower",
}


def _pad(value: Any) -> Any:
    """int, tuple of int, tuple of (int, int) or {'valid', 'same', 'same_upper', 'same_lower'}."""
    if isinstance(value, str):
        if value not in _PAD_WORDS:
            raise ParamError(f"cannot be {brief(value)}; {suggestion(value, _PAD_WORDS)}")
        return _PAD_WORDS[value]
    axes = value if isinstance(value, tuple) else (value,)
    pairs = tuple(axis if isinstance(axis, tuple) else (axis, axis) for axis in axes)
    if any(len(pair) != 2 or any(type(side) is not int for side in pair) for pair in pairs):
        raise ParamError(
            "must be an integer, one per axis, a (before, after) pair per axis, 'valid' or 'same', "
            f"got {brief(value)}"
        )
    return value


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


class Layout(str):
    """ "channels_first" or "channels_last", which remembers the rank of a spelling like NCHW."""

    spelling: str
    rank: int | None


_LAYOUTS = {
    "channels_first": ("channels_first", None),
    "channels_last": ("channels_last", None),
    "NCW": ("channels_first", 1),
    "NCHW": ("channels_first", 2),
    "NCDHW": ("channels_first", 3),
    "NWC": ("channels_last", 1),
    "NHWC": ("channels_last", 2),
    "NDHWC": ("channels_last", 3),
}


def _layout(value: Any) -> Layout:
    """{'channels_first', 'channels_last', 'NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'}."""
    for spelling, (name, rank) in _LAYOUTS.items():
        if isinstance(value, str) and value == spelling.lower():
            layout = Layout(name)
            layout.spelling, layout.rank = spelling, rank
            return layout
    raise ParamError(f"cannot be {brief(value)}; {suggestion(value, _LAYOUTS)}")


KERNEL = Param(
    "kernel",
    tuple,
    "The kernel's spatial size. It is taken from the weight when absent, or where an axis is -1, "
    "and checked against the weight when given.",
    minimum=-1,
)
NUM_FILTER = Param(
    "num_filter",
    int,
    "The number of filters. It is taken from the weight when absent, and checked when given.",
    minimum=0,
)
STRIDE = Param("stride", tuple, "The step from one window to the next.", default=1, minimum=1)
DILATE = Param(
    "dilate",
    tuple,
    "The step from one tap of the kernel to the next.",
    default=1,
    aliases=("dilation",),
    minimum=1,
)
DATA_DILATE = Param(
    "data_dilate",
    tuple,
    "The step from one input element to the next: zeros fill the holes, before padding.",
    default=1,
    minimum=1,
    opt_in=True,
)
PAD = Param(
    "pad",
    _pad,
    "What is added before and after each spatial axis. A negative pad crops, after the other side "
    "has been padded. 'same' gives ceil(size / stride) outputs, and puts an odd unit last, as "
    "'same_upper' does; 'same_lower' puts it first.",
    default=0,
    aliases=("padding",),
)
PAD_MODE = Param(
    "pad_mode",
    str,
    "What fills the padding, as `numpy.pad`'s constant, reflect, edge and wrap do.",
    default="zeros",
    aliases=("padding_mode",),
    choices=("zeros", "reflect", "replicate", "circular"),
    opt_in=True,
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
LAYOUT = Param(
    "layout",
    _layout,
    "Channels-last moves the channel axis of the data, the weight and the output to the end.",
    default="channels_first",
    opt_in=True,
)
ACTIVATION = Param(
    "activation",
    str,
    "Applied after the bias: "
    + "; ".join(f"'{each.name}' is {each.definition}" for each in ACTIVATIONS.values())
    + ". NaN stays NaN.",
    choices=tuple(ACTIVATIONS),
    opt_in=True,
)
NO_BIAS = Param(
    "no_bias", bool, "Follows from whether a bias is passed. A contradiction is an error."
)
WORKSPACE = Param(
    "workspace",
    float,
    "A cap in MB on temporary memory beyond the output, the packed weights and one padded copy of "
    "the input. A kernel tiles its work to fit, down to its smallest tile.",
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
