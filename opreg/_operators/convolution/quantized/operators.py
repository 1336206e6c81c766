"""The declarations of the convolutions that multiply bytes."""

from dataclasses import replace
from functools import partial

from opreg import Input, Operator
from opreg._operators.common.activations import ACTIVATION, SLOPE
from opreg._operators.common.params import KERNEL, LAYOUT, NO_BIAS, RESIDUAL
from opreg._operators.convolution import params as p
from opreg._operators.convolution import reference
from opreg._operators.convolution.geometry import FACTS
from opreg._operators.convolution.quantized import inference
from opreg._operators.convolution.quantized.cases import DynamicGuide, IntegerGuide, QuantizedGuide
from opreg._operators.convolution.quantized.rewrites import IN_FLOATS
from opreg._operators.convolution.typical import typical_layer

_input = partial(Input, keeps_dtype=True)
_scale = partial(_input, check=inference.check_scale)
_later = partial(_input, optional=True, opt_in=True)

QUANTIZED_CONVOLUTION = Operator(
    "QuantizedConvolution",
    """Convolve 8-bit data with 8-bit filters, and round the result to 8 bits: ONNX's QLinearConv.

    An integer q stands for the real number (q - zero_point) * scale. The shapes and the window are
    those of `Convolution`, and padding and the holes of `data_dilate` stand for a real 0.

        sum  = bias + the Convolution of (data - data_zero_point) and (weight - weight_zero_point)
        real = sum * data_scale * weight_scale + (residual - residual_zero_point) * residual_scale
        out  = round(activation(real) / output_scale) + output_zero_point

    A half is rounded to the even side, and the result is clamped to the dtype of
    `output_zero_point`. The sums are exact on every CPU. The rest may be worked out in float32,
    which can move a result that lies at a tie by one step. A scale must be positive and finite.
    There is no gradient.

    Many models round a layer's result to bytes before they add a residual. Given `layer_scale` and
    `layer_zero_point`, the first term of `real` is rounded and clamped by them in the same way.

    Examples
    --------
    >>> data, weight = np.uint8([[[10, 12, 20]]]), np.int8([[[1, 2]]])
    >>> opreg.nd.QuantizedConvolution(
    ...     data, 0.5, np.uint8(10), weight, 0.25, np.int8(0), 0.25, np.uint8(100)
    ... )
    array([[[102, 111]]], dtype=uint8)
    """,
    [
        _input("data", "The images, in int8 or uint8: (batch, channels, *spatial)."),
        _scale("data_scale", "One number."),
        _input("data_zero_point", "One value of the data's dtype."),
        _input(
            "weight", "The filters, in int8 or uint8: (num_filter, channels / num_group, *kernel)."
        ),
        _scale("weight_scale", "One number, or one per filter."),
        _input("weight_zero_point", "One value of the weight's dtype, or one per filter."),
        _scale("output_scale", "One number."),
        _input("output_zero_point", "One int8 or uint8 value. The output has its dtype."),
        _input(
            "bias", "One int32 per filter, in steps of data_scale * weight_scale.", optional=True
        ),
        _later("residual", "An int8 or uint8 array of the output's shape."),
        _later(
            "residual_scale", "One number. It comes with the residual.", check=inference.check_scale
        ),
        _later("residual_zero_point", "One value of the residual's dtype. It comes with it too."),
        _later(
            "layer_scale",
            "One number, to whose multiples the layer is rounded before the residual is added.",
            check=inference.check_scale,
        ),
        _later("layer_zero_point", "One int8 or uint8 value. It comes with `layer_scale`."),
    ],
    [
        *(KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, LAYOUT),
        replace(ACTIVATION, doc="Any activation of `Convolution`, applied to the real value."),
        *(SLOPE, NO_BIAS),
    ],
    inference.infer_quantized,
    reference=reference.quantized_convolution,
    facts=FACTS,
    case_guide=QuantizedGuide,
    resizable=["data", "residual"],
    typical=typical_layer,
)

DYNAMIC_QUANTIZED_CONVOLUTION = Operator(
    "DynamicQuantizedConvolution",
    """Round float data to 256 steps over its own range, and convolve it with 8-bit filters.

    This is a layer of a dynamically quantised model: ONNX's DynamicQuantizeLinear, then ConvInteger
    or, with one tap, MatMulInteger, and the scaling back to floats. The shapes and the window are
    those of `Convolution`. The range is that of the whole batch, and includes 0.

        scale = (max(data, 0) - min(data, 0)) / 255, or 1 if that is 0
        zero  = round(-min(data, 0) / scale)
        steps = clip(round(data / scale), -zero, 255 - zero)
        sum   = the Convolution of steps and (weight - weight_zero_point)
        out   = activation(sum * scale * weight_scale + bias + residual)

    A half is rounded to the even side. The sums are exact on every CPU, and the rest is worked out
    in float32, as which all real inputs are read. One NaN or Inf in the data makes every output
    NaN. There is no gradient.

    Examples
    --------
    >>> data, weight = np.float32([[[0.2, 1.3, 127.5]]]), np.int8([[[1, 2]]])
    >>> opreg.nd.DynamicQuantizedConvolution(data, weight, 0.25)
    array([[[ 0.75 , 64.125]]], dtype=float32)
    """,
    [
        _input("data", "The images: (batch, channels, *spatial)."),
        _input(
            "weight", "The filters, in int8 or uint8: (num_filter, channels / num_group, *kernel)."
        ),
        _input("weight_scale", "One number, or one per filter."),
        _input(
            "weight_zero_point",
            "One value of the weight's dtype, or one per filter, or else 0.",
            optional=True,
        ),
        _input("bias", "One number per filter.", optional=True),
        replace(RESIDUAL, keeps_dtype=True),
    ],
    [KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, LAYOUT, ACTIVATION, SLOPE, NO_BIAS],
    inference.infer_dynamic,
    reference=reference.dynamic_quantized_convolution,
    facts=FACTS,
    case_guide=DynamicGuide,
    resizable=["data", "residual"],
    typical=typical_layer,
)

INTEGER_CONVOLUTION = Operator(
    "IntegerConvolution",
    """Convolve 8-bit data with 8-bit filters, and return the int32 sums: ONNX's ConvInteger.

        out = the Convolution of (data - data_zero_point) and weight

    Padding and the holes of `data_dilate` stand for the zero point. The sums are exact on every
    CPU, and wrap around past the range of int32. Any kernel of `Convolution` can compute them, and
    an 8-bit `Convolution` calls this operator. There is no gradient.

    Examples
    --------
    >>> opreg.nd.IntegerConvolution(np.uint8([[[10, 12, 20]]]), np.int8([[[1, 2]]]), np.uint8(10))
    array([[[ 4, 22]]], dtype=int32)
    """,
    [
        _input("data", "The images, in int8 or uint8: (batch, channels, *spatial)."),
        _input(
            "weight",
            "The filters, less their zero points: (num_filter, channels / num_group, *kernel). "
            "They are int8, uint8, or int16 from -255 to 255.",
            check=inference.check_weight,
        ),
        _input("data_zero_point", "One value of the data's dtype, or else 0.", optional=True),
    ],
    [KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, LAYOUT],
    inference.infer_integer,
    reference=reference.integer_convolution,
    facts=FACTS,
    rewrites=[IN_FLOATS],
    case_guide=IntegerGuide,
    resizable=["data"],
    typical=typical_layer,
)
