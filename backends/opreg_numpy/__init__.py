"""The NumPy backend. With the help of the rewrites, its kernels take every problem."""

import importlib
import math
from collections.abc import Callable

import opreg
from opreg import when
from opreg.activation import ACTIVATIONS
from opreg.convolution import Geometry

__all__ = ["opreg_kernels"]

# float16 and bfloat16 arrive widened to float32.
_WIDE = when.dtype("float32", "float64", "complex64", "complex128", "int64")
_ANY_ACTIVATION = [when.activation(None, *ACTIVATIONS), when.slope()]
_ANY_GRADIENT = [_WIDE, when.layout()]
_ANY_PROBLEM = [*_ANY_GRADIENT, *_ANY_ACTIVATION]
_ANY_LAYER = [*_ANY_PROBLEM, when.residual()]

# Each operator that sums products, and what its two kernels take.
_SUMS_OF_PRODUCTS = [
    ("Convolution", _ANY_LAYER),
    ("Deconvolution", _ANY_LAYER),
    ("ConvolutionBackwardData", _ANY_GRADIENT),
    ("ConvolutionBackwardWeight", _ANY_GRADIENT),
]
_PAD_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
_ANY_POOLING = [
    when.pool_type("max", "avg", "sum"),
    when.dilate(),
    when.pooling_convention(),
    when.layout(),
]
_REDUCTIONS = {
    "LayerNorm": "normalize",
    "Normalize": "normalize",
    "Reduce": "reduce",
    "Softmax": "softmax",
}
_POOLINGS = {"Pooling": "Forward", "PoolingBackward": "Backward", "PoolingTangent": "Tangent"}


def _has_no_empty_window(problem: opreg.Problem) -> bool:
    g = Geometry.of(problem)
    return (
        g.products > 0
        and min(g.image) > 0
        and all(max(pad) < span for pad, span in zip(g.pad, g.span, strict=True))
    )


_TOUCHING = when.that("some data, and a pad shorter than the kernel", _has_no_empty_window)


def _is_mostly_padding(problem: opreg.Problem) -> bool:
    """Compare nanoseconds for each filter: scattering, and the better of direct sums and FFT."""
    g = Geometry.of(problem)
    taps = math.prod(g.kernel)
    scattering = math.prod(g.image) * taps * (1.5 + g.channels / 25)
    gathering = math.prod(g.result) * min(taps * g.channels / 60, 8 + g.channels)
    slices = math.prod(map(min, g.image, g.kernel))  # each is one call of NumPy
    filters = g.batch * g.groups * g.filters
    return filters * (gathering - scattering) > 50_000 + slices * 5000


def _lazily(module: str, name: str) -> Callable[[opreg.Problem], opreg.Op]:
    def create_op(problem: opreg.Problem) -> opreg.Op:
        op: opreg.Op = getattr(importlib.import_module(f"{__name__}.{module}"), name)(problem)
        return op

    return create_op


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    kernels = [
        opreg.Kernel(
            "numpy.im2col",
            "Adder",
            _lazily("_convolution.adder", "Adder"),
            priority=10,
            requires=_ANY_PROBLEM,
            rewrites=["pad explicitly"],
        )
    ]
    for operator, requires in _SUMS_OF_PRODUCTS:
        im2col = opreg.Kernel(
            "numpy.im2col",
            operator,
            _lazily("_convolution.products", "im2col"),
            priority=10,
            requires=requires,
            rewrites=["pad explicitly"],
        )
        depthwise = opreg.Kernel(
            "numpy.depthwise",
            operator,
            _lazily("_convolution.products", "depthwise"),
            priority=11,
            requires=[*requires, when.group_channels(1)],
            prefers=[when.group_filters(1), when.layout("channels_last"), when.num_group(min=8)],
            rewrites=["pad explicitly"],
        )
        kernels += [im2col, depthwise]
    kernels += [
        opreg.Kernel(
            "numpy.im2col",
            f"Adder{part}",
            _lazily("_convolution.adder", part),
            priority=10,
            requires=_ANY_GRADIENT,
            rewrites=["pad explicitly"],
        )
        for part in ("BackwardData", "BackwardWeight", "DataTangent", "WeightTangent")
    ]
    kernels += [
        opreg.Kernel(
            "numpy.scatter",
            "Convolution",
            _lazily("_convolution.scatter", "Scatter"),
            priority=46,
            requires=[*_ANY_LAYER, when.stride(1), _TOUCHING],
            prefers=[when.that("nearly every tap on padding", _is_mostly_padding)],
        ),
        opreg.Kernel(
            "numpy.requantize",
            "QuantizedConvolution",
            _lazily("_convolution.quantized", "Requantize"),
            priority=10,
            requires=[
                *(when.layout(), when.data_dilate(), when.pad_mode(*_PAD_MODES), *_ANY_ACTIVATION),
                *(when.residual(), when.residual_scale(), when.residual_zero_point()),
            ],
        ),
        opreg.Kernel("numpy.assemble", "Assemble", _lazily("_assemble", "Assemble"), priority=10),
        opreg.Kernel("numpy.cast", "Cast", _lazily("_cast", "Cast"), priority=10),
        opreg.Kernel(
            "numpy.elementwise",
            "Elementwise",
            _lazily("_elementwise", "Elementwise"),
            priority=10,
            requires=[when.to()],
        ),
        opreg.Kernel("numpy.resample", "Resample", _lazily("_resample", "Resample"), priority=10),
        opreg.Kernel(
            "numpy.matmul",
            "FullyConnected",
            _lazily("_fully_connected", "Matmul"),
            priority=12,
            requires=[_WIDE, *_ANY_ACTIVATION, when.residual()],
        ),
        opreg.Kernel(
            "numpy.matmul", "MatMul", _lazily("_products", "MatMul"), priority=12, requires=[_WIDE]
        ),
        opreg.Kernel(
            "numpy.attention",
            "Attention",
            _lazily("_products", "Attention"),
            priority=10,
            requires=[_WIDE],
        ),
        opreg.Kernel(
            "numpy.activation",
            "Activation",
            _lazily("_activation", "Activation"),
            priority=10,
            requires=[when.slope()],
        ),
        opreg.Kernel(
            "numpy.activation",
            "SpecialFunction",
            _lazily("_activation", "SpecialFunction"),
            priority=10,
        ),
    ]
    kernels += [
        opreg.Kernel(
            "numpy.pool", operator, _lazily("_pooling", name), priority=10, requires=_ANY_POOLING
        )
        for operator, name in _POOLINGS.items()
    ]
    kernels += [
        opreg.Kernel(
            f"numpy.{name}",
            operator,
            _lazily("_reduction", operator),
            priority=10,
            requires=[~when.dtype("float16", "bfloat16")],
        )
        for operator, name in _REDUCTIONS.items()
    ]
    kernels += [
        opreg.Kernel("numpy.filter", "Filter", _lazily("_filters", "Filter"), priority=10),
        opreg.Kernel("numpy.polyphase", "Polyphase", _lazily("_filters", "Polyphase"), priority=10),
    ]
    return kernels
