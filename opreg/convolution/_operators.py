"""The declarations of the family's operators."""

from collections.abc import Callable
from typing import Any

from opreg import Input, Operator
from opreg._problem import Array
from opreg.convolution import _params as p
from opreg.convolution._facts import FACTS
from opreg.convolution._inference import infer_convolution
from opreg.convolution._rewrites import PAD_BY_MODE, PAD_EXPLICITLY, WIDEN


def _reference(name: str) -> Callable[..., Array]:
    def compute(*arrays: Array, **params: Any) -> Array:
        from opreg.testing import reference

        result: Array = getattr(reference, name)(*arrays, **params)
        return result

    return compute


_DATA = Input("data", "The images: (batch, channels, *spatial), with 1 to 6 spatial axes.")
_BIAS = Input("bias", "One value per filter, added to its output.", optional=True)

CONVOLUTION = Operator(
    "Convolution",
    """Slide a bank of filters over a batch of signals, images or volumes.

    This is cross-correlation, as in deep-learning frameworks: nothing is flipped or conjugated.

        out[n, f, r] = bias[f] + sum of data[n, c, r * stride + t * dilate] * weight[f, c, t]

    The sum is over the taps t and the channels c of the filter's group, and the data is padded.
    On each axis the kernel spans K = dilate * (kernel - 1) + 1, and the output's size is
    floor((size + before + after - K) / stride) + 1.

    The output's dtype is `numpy.result_type` of the inputs, or int64 if they are all integer or
    bool. float16 and bfloat16 are summed in float32.

    Examples
    --------
    >>> opreg.nd.Convolution([[[1.0, 2.0, 3.0, 4.0]]], [[[1.0, 10.0]]], stride=2)
    array([[[21., 43.]]])
    """,
    [_DATA, Input("weight", "The filters: (num_filter, channels / num_group, *kernel)."), _BIAS],
    [
        *(p.KERNEL, p.NUM_FILTER, p.STRIDE, p.DILATE, p.DATA_DILATE, p.PAD, p.PAD_MODE),
        *(p.NUM_GROUP, p.LAYOUT, p.ACTIVATION, p.NO_BIAS, p.WORKSPACE),
    ],
    infer_convolution,
    reference=_reference("convolution"),
    facts=FACTS,
    rewrites=[WIDEN, PAD_EXPLICITLY, PAD_BY_MODE],
    ignored=p.MXNET_ONLY,
)

OPERATORS = (CONVOLUTION,)
