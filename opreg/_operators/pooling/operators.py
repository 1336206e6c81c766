"""The declarations of `Pooling`, and of the two operators that are its derivatives."""

from functools import partial

from opreg import Input, Operator, Problem
from opreg._operators.common.rewrites import TRANSPOSE_LAYOUT, WIDEN
from opreg._operators.pooling import gradients, inference, reference
from opreg._operators.pooling.cases import PoolingGuide
from opreg._operators.pooling.chunking import plan_chunks
from opreg._operators.pooling.geometry import Geometry
from opreg._operators.pooling.params import MXNET_ONLY, PARAMS


def rank(problem: Problem) -> int:
    """The number of spatial axes."""
    return Geometry.of(problem).rank


def batch(problem: Problem) -> int:
    """The number of images."""
    return Geometry.of(problem).batch


def channels(problem: Problem) -> int:
    """The channels of a pooling's data."""
    return Geometry.of(problem).channels


_declare = partial(
    Operator,
    facts={fact.__name__: fact for fact in (rank, batch, channels)},
    ignored=MXNET_ONLY,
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
    PARAMS,
    inference.infer_pooling,
    gradient=gradients.pooling_gradient,
    reference=reference.pooling,
    rewrites=[WIDEN, TRANSPOSE_LAYOUT],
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
    PARAMS,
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
    PARAMS,
    inference.infer_tangent,
    gradient=gradients.tangent_gradient,
    reference=reference.pooling_tangent,
    helper=True,
)

OPERATORS = (POOLING, BACKWARD, TANGENT)
