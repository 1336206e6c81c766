"""The inputs and parameters that layers and poolings declare alike.

A parser's docstring is the type that the operator's docs show for its parameter.
"""

from typing import Any

from opreg import Input, Param, ParamError
from opreg.extend import brief, suggestion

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


class Layout(str):
    """A parsed layout: the string "channels_first" or "channels_last".

    Attributes:
        spelling: What the caller wrote, such as "NCHW".
        rank: The number of spatial axes that this spelling implies, if any.
    """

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
STRIDE = Param("stride", tuple, "The step from one window to the next.", default=1, minimum=1)
DILATE = Param(
    "dilate",
    tuple,
    "The step from one tap of the kernel to the next.",
    default=1,
    aliases=("dilation",),
    minimum=1,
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
LAYOUT = Param(
    "layout",
    _layout,
    "Channels-last moves the channel axis of the data, the weight and the output to the end.",
    default="channels_first",
    opt_in=True,
)
RESIDUAL = Input(
    "residual",
    "An array of the output's shape, added after the bias and before the activation.",
    optional=True,
    opt_in=True,
)
NO_BIAS = Param(
    "no_bias", bool, "Follows from whether a bias is passed. A contradiction is an error."
)
