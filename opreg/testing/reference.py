"""The operators written plainly, to judge kernels by. They share no arithmetic with any kernel.

    reference.convolution(data, weight, stride=2, pad="same_upper")

Floating inputs are computed in float64 or complex128, and integers in int64. Parameters take the
values of `problem.params`, or an integer for all axes; `pad` may also be "same_upper" or
"same_lower". Those that only restate the shapes, and `workspace`, are ignored.
"""

from opreg._operators.along_axes.reference import layer_norm, normalize, reduce, softmax
from opreg._operators.common.reference import activation
from opreg._operators.convolution.reference import (
    adder,
    convolution,
    convolution_backward_data,
    convolution_backward_weight,
    deconvolution,
    dynamic_quantized_convolution,
    group_convolution,
    integer_convolution,
    quantized_convolution,
)
from opreg._operators.pooling.reference import pooling
from opreg._operators.products.reference import attention, fully_connected, matmul
from opreg._operators.recurrent.reference import recurrent

__all__ = [
    "activation",
    "adder",
    "attention",
    "convolution",
    "convolution_backward_data",
    "convolution_backward_weight",
    "deconvolution",
    "dynamic_quantized_convolution",
    "fully_connected",
    "group_convolution",
    "integer_convolution",
    "layer_norm",
    "matmul",
    "normalize",
    "pooling",
    "quantized_convolution",
    "recurrent",
    "reduce",
    "softmax",
]
