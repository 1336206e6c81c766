"""The declarations of the convolution operators."""

from functools import partial

from opreg import Input, Operator
from opreg._operators.common.activations import ACTIVATION, LATER_SLOPE
from opreg._operators.common.params import DILATE, KERNEL, LAYOUT, NO_BIAS, RESIDUAL
from opreg._operators.common.rewrites import FINISH, TRANSPOSE_LAYOUT, WIDEN
from opreg._operators.convolution import gradients, reference
from opreg._operators.convolution import params as p
from opreg._operators.convolution.cases import ConvolutionGuide
from opreg._operators.convolution.chunking.plan import plan_chunks
from opreg._operators.convolution.geometry import FACTS
from opreg._operators.convolution.inference import backward, forward
from opreg._operators.convolution.quantized import operators as quantized
from opreg._operators.convolution.rewrites import groups
from opreg._operators.convolution.rewrites.padding import CROP, PAD
from opreg._operators.convolution.rewrites.piece_size import batched_elements
from opreg._operators.convolution.rewrites.pieces import cast_in_pieces, in_pieces_or_whole
from opreg._operators.convolution.rewrites.transposed_as_forward import TRANSPOSED_AS_FORWARD
from opreg._operators.convolution.rewrites.weight_gradient_as_forward import (
    WEIGHT_GRADIENT_AS_FORWARD,
)
from opreg._operators.convolution.roles import ROLES
from opreg._operators.convolution.typical import typical_layer

_declare = partial(
    Operator,
    facts=FACTS,
    ignored=p.MXNET_ONLY,
    case_guide=ConvolutionGuide,
    chunking=plan_chunks,
)

_DATA = Input("data", "The images: (batch, channels, *spatial), with 1 to 6 spatial axes.")
_WEIGHT = Input("weight", "The filters: (num_filter, channels / num_group, *kernel).")
_BIAS = Input("bias", "One value per filter, added to its output.", optional=True)
_GRAD = Input("grad", "The gradient of the convolution's output: (batch, num_filter, *spatial).")

_LAYER = (LAYOUT, ACTIVATION, LATER_SLOPE, NO_BIAS, p.WORKSPACE)
_CONVOLUTION_PARAMS = (KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, *_LAYER)

# Rewrites chain in the order listed. Widening comes first, so that the others sum in float32.
_WIDEN = cast_in_pieces(WIDEN)
_REARRANGE = (*in_pieces_or_whole(TRANSPOSE_LAYOUT, batched_elements), *groups.SPLIT_GROUPS)
_REWRITES = (_WIDEN, FINISH, *PAD, *_REARRANGE)

CONVOLUTION = _declare(
    "Convolution",
    """Slide a bank of filters over a batch of signals, images or volumes.

    This is cross-correlation, as in deep-learning frameworks: nothing is flipped or conjugated.

        out[n, f, r] = bias[f] + sum of data[n, c, r * stride + t * dilate] * weight[f, c, t]

    The sum is over the taps t and the channels c of the filter's group, and the data is padded.
    On each axis the kernel spans K = dilate * (kernel - 1) + 1, and the output's size is
    floor((size + before + after - K) / stride) + 1. The residual is added to this, and the
    activation comes last.

    The output's dtype is `numpy.result_type` of the inputs, or int64 if they are all integer or
    bool. float16 and bfloat16 are summed in float32.

    Examples
    --------
    >>> opreg.nd.Convolution([[[1.0, 2.0, 3.0, 4.0]]], [[[1.0, 10.0]]], stride=2)
    array([[[21., 43.]]])
    """,
    [_DATA, _WEIGHT, _BIAS, RESIDUAL],
    _CONVOLUTION_PARAMS,
    forward.infer_forward,
    gradient=gradients.product_gradient,
    reference=reference.convolution,
    rewrites=_REWRITES,
    resizable=["data", "residual"],
    typical=typical_layer,
)

GROUP_CONVOLUTION = _declare(
    "GroupConvolution",
    """Convolve groups of channels apart, with the groups in the weight's first axis.

    This is nGraph's and OpenVINO's form of `Convolution` with `num_group`. It runs on the kernels
    of `Convolution`, which see the same weight with its first two axes merged. Channels-last
    moves axis 2 of the weight to the end.

    Examples
    --------
    >>> weight = [[[[1.0, 1.0]]], [[[1.0, -1.0]]]]  # one channel is summed, the other differenced
    >>> opreg.nd.GroupConvolution([[[1.0, 2.0, 3.0], [9.0, 7.0, 4.0]]], weight)
    array([[[3., 5.],
            [2., 3.]]])
    """,
    [
        _DATA,
        Input("weight", "The filters: (groups, num_filter / groups, channels / groups, *kernel)."),
        _BIAS,
        RESIDUAL,
    ],
    [KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP_BY_WEIGHT, *_LAYER],
    partial(forward.infer_forward, is_grouped=True),
    gradient=gradients.product_gradient,
    reference=reference.group_convolution,
    rewrites=[groups.AS_CONVOLUTION],
    resizable=["data", "residual"],
    typical=typical_layer,
)

DECONVOLUTION = _declare(
    "Deconvolution",
    """Spread each input element over a window of the output: the transposed convolution.

    It is the adjoint of `Convolution` with the same weight, not its inverse. Nothing is flipped
    or conjugated, and the weight's first axis is the input's channels.

        out[n, f, i * stride + t * dilate - before] += data[n, c, i] * weight[c, f, t]

    The output starts as the bias. On each axis the kernel spans K = dilate * (kernel - 1) + 1,
    and the output's size is stride * (size - 1) + K - before - after + adj, so a positive pad
    crops. The dtypes are as in `Convolution`.

    Examples
    --------
    >>> opreg.nd.Deconvolution([[[1.0, 10.0]]], [[[1.0, 2.0, 3.0]]], stride=2)
    array([[[ 1.,  2., 13., 20., 30.]]])
    """,
    [
        _DATA,
        Input("weight", "The filters: (channels, num_filter / num_group, *kernel)."),
        _BIAS,
        RESIDUAL,
    ],
    [
        *(KERNEL, p.NUM_FILTER, p.TRANSPOSED_STRIDE, DILATE, p.TRANSPOSED_PAD, p.ADJ),
        *(p.TRANSPOSED_PAD_MODE, p.TARGET_SHAPE, p.NUM_GROUP, *_LAYER),
    ],
    forward.infer_deconvolution,
    gradient=gradients.product_gradient,
    reference=reference.deconvolution,
    rewrites=[_WIDEN, FINISH, *TRANSPOSED_AS_FORWARD, *CROP, *_REARRANGE],
    resizable=["data", "residual"],
    typical=typical_layer,
)

BACKWARD_DATA = _declare(
    "ConvolutionBackwardData",
    """Carry the gradient of a convolution's output back to its data.

    The parameters are those of the forward `Convolution`, and the output has the shape of its
    data. What falls on the padding is dropped, or added to the element that `pad_mode` copied
    there. This is the plain transpose: unlike `opreg.backward`, it conjugates nothing.

    Examples
    --------
    >>> opreg.nd.ConvolutionBackwardData(
    ...     [[[1.0, 2.0]]], [[[1.0, 10.0]]], stride=2, data_shape=(1, 1, 5)
    ... )
    array([[[ 1., 10.,  2., 20.,  0.]]])
    """,
    [
        _GRAD,
        Input(
            "weight",
            "The filters: (num_filter, channels / num_group, *kernel), or grouped as "
            "(groups, num_filter / groups, channels / groups, *kernel). Kernels see the first.",
        ),
    ],
    [
        *(p.DATA_SHAPE, KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP_OF_EITHER_WEIGHT),
        *(LAYOUT, p.WORKSPACE),
    ],
    backward.infer_backward_data,
    gradient=gradients.product_gradient,
    reference=reference.convolution_backward_data,
    rewrites=[groups.FLATTEN_GROUPS, _WIDEN, *PAD, *TRANSPOSED_AS_FORWARD, *_REARRANGE],
)

BACKWARD_WEIGHT = _declare(
    "ConvolutionBackwardWeight",
    """Carry the gradient of a convolution's output back to its weight.

        out[f, c, t] = sum of grad[n, f, r] * data[n, c, r * stride + t * dilate]

    The sum is over the images n and the pixels r, and the data is padded. The parameters are those
    of the forward `Convolution`, and the output is (num_filter, channels / num_group, *kernel).
    This is the plain transpose: unlike `opreg.backward`, it conjugates nothing.

    Examples
    --------
    >>> opreg.nd.ConvolutionBackwardWeight(
    ...     [[[1.0, 10.0]]], [[[1.0, 2.0, 3.0, 4.0]]], kernel=2, stride=2
    ... )
    array([[[31., 42.]]])
    """,
    [_GRAD, _DATA],
    [p.WANTED_KERNEL, p.NUM_FILTER_BY_GRAD, *p.WINDOW, p.NUM_GROUP, LAYOUT, p.WORKSPACE],
    backward.infer_backward_weight,
    gradient=gradients.product_gradient,
    reference=reference.convolution_backward_weight,
    rewrites=[_WIDEN, *PAD, *WEIGHT_GRADIENT_AS_FORWARD, *_REARRANGE],
)

ADDER = _declare(
    "Adder",
    """Slide a bank of filters over the data, and score each window by its negative L1 distance.

    This is AdderNet's layer, which has no multiplications.

        out[n, f, r] = bias[f] - sum of abs(data[n, c, r * stride + t * dilate] - weight[f, c, t])

    The shapes, the parameters and the dtypes are those of `Convolution`. A tap on zero padding or
    on a hole of `data_dilate` reads 0, so it still counts abs(weight). `opreg.backward` gives the
    true gradient, which is 0 where the data equals the weight, not AdderNet's smoothed one.

    Examples
    --------
    >>> opreg.nd.Adder([[[1.0, 2.0, 4.0, 8.0]]], [[[2.0, 3.0]]])
    array([[[-2., -1., -7.]]])
    """,
    [_DATA, _WEIGHT, _BIAS],
    _CONVOLUTION_PARAMS,
    forward.infer_forward,
    gradient=gradients.adder_gradient,
    reference=reference.adder,
    rewrites=_REWRITES,
)

_ADDER_DOC = """{summary}

        {formula}

    Here s is sign(data - weight) for each tap t of each window r. The parameters and the padding
    are those of `Adder`, for whose gradients of any order `opreg.backward` calls this. For complex
    inputs s is conjugated, and only the real part of Adder's output counts.

    Examples
    --------
    >>> opreg.nd.{name}({given}, [[[1.0, 4.0]]], [[[2.0]]])
    array({found})
    """


def _adder_derivative(name: str, first: Input, **doc: str) -> Operator:
    """The tangents are Adder's derivative, and the backward operators are their transposes."""
    return _declare(
        name,
        _ADDER_DOC.format(name=name, **doc),
        [first, _DATA, _WEIGHT],
        [KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, LAYOUT, p.WORKSPACE],
        partial(backward.infer_adder_derivative, ROLES[name]),
        gradient=gradients.adder_derivative_gradient,
        reference=partial(reference.adder_derivative, name),
        rewrites=[_WIDEN, *PAD],
        helper=True,
    )


_ADDER_GRAD = Input("grad", "The gradient of Adder's output: (batch, num_filter, *spatial).")
ADDER_DERIVATIVES = (
    _adder_derivative(
        "AdderBackwardData",
        _ADDER_GRAD,
        summary="Carry the gradient of Adder's output back to its data.",
        formula="out[n, c, r * stride + t * dilate] -= s * grad[n, f, r]",
        given="[[[3.0, 5.0]]]",
        found="[[[ 3., -5.]]]",
    ),
    _adder_derivative(
        "AdderBackwardWeight",
        _ADDER_GRAD,
        summary="Carry the gradient of Adder's output back to its weight.",
        formula="out[f, c, t] = sum of s * grad[n, f, r]",
        given="[[[3.0, 5.0]]]",
        found="[[[2.]]]",
    ),
    _adder_derivative(
        "AdderDataTangent",
        Input("tangent", "The change in the data, of the same shape."),
        summary="Carry a small change in Adder's data to its output.",
        formula="out[n, f, r] = -sum of s * tangent[n, c, r * stride + t * dilate]",
        given="[[[3.0, 5.0]]]",
        found="[[[ 3., -5.]]]",
    ),
    _adder_derivative(
        "AdderWeightTangent",
        Input("tangent", "The change in the weight, of the same shape."),
        summary="Carry a small change in Adder's weight to its output.",
        formula="out[n, f, r] = sum of s * tangent[f, c, t]",
        given="[[[3.0]]]",
        found="[[[-3.,  3.]]]",
    ),
)

OPERATORS = (
    *(CONVOLUTION, GROUP_CONVOLUTION, DECONVOLUTION, BACKWARD_DATA, BACKWARD_WEIGHT, ADDER),
    *(quantized.QUANTIZED_CONVOLUTION, quantized.DYNAMIC_QUANTIZED_CONVOLUTION),
    *(quantized.INTEGER_CONVOLUTION, *ADDER_DERIVATIVES),
)
