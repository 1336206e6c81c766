"""The declarations of `Pooling`, and of the two operators that are its derivatives."""

from dataclasses import replace
from functools import partial

from opreg import Input, Operator, Param, Problem
from opreg._operators.common.params import DILATE, LAYOUT, PAD, STRIDE
from opreg._operators.common.rewrites import TRANSPOSE_LAYOUT, WIDEN
from opreg._operators.common.windows import WINDOW_FACTS
from opreg._operators.pooling import gradients, inference, reference
from opreg._operators.pooling.cases import PoolingGuide
from opreg._operators.pooling.chunking import plan_chunks
from opreg._operators.pooling.geometry import Geometry

_PARAMS = (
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


def channels(problem: Problem) -> int:
    """The channels of a pooling's data."""
    return Geometry.of(problem).channels


_declare = partial(
    Operator,
    facts=WINDOW_FACTS | {"channels": channels},
    ignored=("cudnn_off", "p_value"),  # MXNet writes these; `p_value` serves only its "lp"
    case_guide=PoolingGuide,
    chunking=plan_chunks,
)

# In its own dtype, as a cast could make two large integers tie.
_POOLED_DATA = Input("data", "The data of the pooling.", keeps_dtype=True)

POOLING = _declare(
    "Pooling",
    """Take the maximum, the average or the sum of each window, channel by channel.

    On each axis the window spans K = dilate * (kernel - 1) + 1, and each pad must be below K. The
    output's size is (size + before + after - K) / stride + 1, rounded down, or up if
    `pooling_convention` is "full". The last window may then reach past the padding, and an average
    never counts that part. A pad of "same" gives the same size under both conventions.

    Padding is never the maximum, and a NaN reaches every window that holds it. Rounding up or
    dilating can leave a window with no data. Its maximum is -inf, or the lowest integer, its sum
    is 0, and its average is NaN if it counts no padding either.

    The output has the data's dtype, except that integers and bools give an int64 sum and a float64
    average. float16 and bfloat16 are summed in float32. Complex numbers have no maximum.

    The gradient of a maximum goes to one element: the window's first NaN, or else the first that
    has the maximum's value, in the order of the spatial axes. Gradients of any order work.

    Examples
    --------
    >>> opreg.nd.Pooling([[[1.0, 5.0, 2.0, 4.0, 3.0]]], kernel=2, stride=2)
    array([[[5., 4.]]])
    >>> opreg.nd.Pooling(
    ...     [[[1.0, 5.0, 2.0, 4.0, 7.0]]], kernel=2, stride=2, pool_type="avg",
    ...     pooling_convention="full",
    ... )
    array([[[3., 3., 7.]]])
    """,
    [Input("data", "The images: (batch, channels, *spatial), with 1 to 3 spatial axes.")],
    _PARAMS,
    inference.infer_pooling,
    gradient=gradients.pooling_gradient,
    reference=reference.pooling,
    rewrites=[WIDEN, TRANSPOSE_LAYOUT],
    resizable=["data"],
)

BACKWARD = _declare(
    "PoolingBackward",
    """Carry the gradient of a pooling's output back to its data.

    `backward("Pooling", ...)` calls it, with the pooling's own data and parameters. The output has
    the data's shape. Only a maximum reads the data's values, to find where each gradient goes.

    Examples
    --------
    >>> opreg.nd.PoolingBackward([[[10.0, 20.0]]], [[[1.0, 5.0, 4.0, 2.0]]], kernel=2, stride=2)
    array([[[ 0., 10., 20.,  0.]]])
    """,
    [Input("grad", "The gradient of the output."), _POOLED_DATA],
    _PARAMS,
    inference.infer_backward,
    gradient=gradients.backward_gradient,
    reference=reference.pooling_backward,
    rewrites=[WIDEN],
    helper=True,
)

TANGENT = _declare(
    "PoolingTangent",
    """Carry a small change of the data forward through a max pooling.

    Each output is the element of `tangent` at the place of its window's maximum in `data`. Second
    derivatives and forward mode call it. An average or a sum needs only `Pooling` for that.

    Examples
    --------
    >>> opreg.nd.PoolingTangent([[[6.0, 7.0, 8.0, 9.0]]], [[[1, 5, 4, 2]]], kernel=2, stride=2)
    array([[[7., 8.]]])
    """,
    [Input("tangent", "The change, which has the data's shape."), _POOLED_DATA],
    _PARAMS,
    inference.infer_tangent,
    gradient=gradients.tangent_gradient,
    reference=reference.pooling_tangent,
    helper=True,
)

OPERATORS = (POOLING, BACKWARD, TANGENT)
