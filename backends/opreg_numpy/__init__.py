"""The NumPy backend. With the help of the rewrites, its kernels take every problem."""

import functools
import pkgutil
from typing import Any

import opreg
from opreg import when
from opreg.activation import ACTIVATIONS
from opreg.convolution import Geometry
from opreg.sizes import fixed
from opreg_numpy import _cost

__all__ = ["opreg_kernels"]

# float16 and bfloat16 arrive widened to float32.
_WIDE = when.dtype("float32", "float64", "complex64", "complex128", "int64")
_ANY_ACTIVATION = [when.activation(None, *ACTIVATIONS), when.slope()]
_ANY_GRADIENT = [_WIDE, when.layout()]
_ANY_ADDER = [*_ANY_GRADIENT, *_ANY_ACTIVATION]
_ANY_LAYER = [*_ANY_ADDER, when.residual()]
_ANY_DYNAMIC = [
    when.layout(),
    when.data_dilate(),
    when.pad_mode("zeros", "reflect", "replicate", "circular", "symmetric"),
    *_ANY_ACTIVATION,
    when.residual(),
]
_ANY_QUANTIZED = [
    *_ANY_DYNAMIC,
    when.residual_scale(),
    when.residual_zero_point(),
    when.layer_scale(),
    when.layer_zero_point(),
]
_ANY_POOLING = [
    when.pool_type("max", "avg", "sum"),
    when.dilate(),
    when.pooling_convention(),
    when.layout(),
]
_NOT_NARROW = ~when.dtype("float16", "bfloat16")
_PADS = ["pad explicitly"]

# Each operator that sums products, and what its two kernels take.
_SUMS_OF_PRODUCTS = {
    "Convolution": _ANY_LAYER,
    "Deconvolution": _ANY_LAYER,
    "ConvolutionBackwardData": _ANY_GRADIENT,
    "ConvolutionBackwardWeight": _ANY_GRADIENT,
}
_ADDERS = {"Adder": ("Adder", _ANY_ADDER)} | {
    f"Adder{part}": (part, _ANY_GRADIENT)
    for part in ("BackwardData", "BackwardWeight", "DataTangent", "WeightTangent")
}
# The operators that have one kernel: its name, its `Op(problem)`, and its conditions.
_SOLE_KERNELS: dict[str, tuple[str, str, list[Any]]] = {
    "QuantizedConvolution": ("requantize", "_convolution.quantized:Requantize", _ANY_QUANTIZED),
    "DynamicQuantizedConvolution": ("requantize", "_convolution.quantized:Dynamic", _ANY_DYNAMIC),
    "Attention": ("attention", "_products:Attention", [_WIDE, when.cached()]),
    "Recurrent": ("recurrent", "_recurrent:Recurrent", [_WIDE]),
    "Activation": ("activation", "_elementwise:Activation", [when.slope()]),
    "SpecialFunction": ("activation", "_elementwise:SpecialFunction", []),
    "Elementwise": ("elementwise", "_elementwise:Elementwise", [when.to()]),
    "Cast": ("cast", "_elementwise:Cast", []),
    "Assemble": ("assemble", "_moving:Assemble", []),
    "Resample": ("resample", "_moving:Resample", []),
    "Pooling": ("pool", "_pooling:Forward", _ANY_POOLING),
    "PoolingBackward": ("pool", "_pooling:Backward", _ANY_POOLING),
    "PoolingTangent": ("pool", "_pooling:Tangent", _ANY_POOLING),
    "LayerNorm": ("normalize", "_reduction:LayerNorm", [_NOT_NARROW]),
    "Normalize": ("normalize", "_reduction:Normalize", [_NOT_NARROW]),
    "Reduce": ("reduce", "_reduction:Reduce", [_NOT_NARROW]),
    "Softmax": ("softmax", "_reduction:Softmax", [_NOT_NARROW]),
    "Filter": ("filter", "_filters:Filter", []),
    "Polyphase": ("polyphase", "_filters:Polyphase", []),
}
# The Ops of these only keep their problem. The others are made for each size.
_OF_ANY_SIZE = {
    *("Activation", "SpecialFunction", "Elementwise", "Cast", "Assemble", "Resample"),
    *("LayerNorm", "Normalize", "Reduce", "Softmax", "FullyConnected", "MatMul", "Recurrent"),
}
_resolve = functools.cache(pkgutil.resolve_name)


def _has_no_empty_window(problem: opreg.Problem) -> bool:
    g = Geometry.of(problem)
    return (
        g.products > 0
        and min(g.image) > 0
        and all(max(pad) < span for pad, span in zip(g.pad, g.span, strict=True))
    )


def _may_ignore_stride(problem: opreg.Problem) -> bool:
    held = _cost.unstrided_bytes(problem)
    return not held or (
        "residual" not in problem.inputs and held <= problem.params.workspace * 2**19
    )


def _kernel(
    operator: str, name: str, path: str, requires: list[Any], priority: int = 10, **options: Any
) -> opreg.Kernel:
    def create_op(problem: opreg.Problem) -> opreg.Op:
        given = problem if operator in _OF_ANY_SIZE else fixed(problem)
        op: opreg.Op = _resolve(f"{__name__}.{path}")(given)
        return op

    options |= {"priority": priority, "requires": requires, "resizable": True}
    return opreg.Kernel(f"numpy.{name}", operator, create_op, **options)


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    kernels = [_kernel(operator, *row) for operator, row in _SOLE_KERNELS.items()]
    for operator, (op, requires) in _ADDERS.items():
        path = f"_convolution.adder:{op}"
        kernels.append(_kernel(operator, "im2col", path, requires, rewrites=_PADS))
    for operator, requires in _SUMS_OF_PRODUCTS.items():
        im2col = _kernel(
            operator,
            "im2col",
            "_convolution.products:im2col",
            requires,
            rewrites=_PADS,
            estimate=_cost.im2col_seconds,
        )
        depthwise = _kernel(
            operator,
            "depthwise",
            "_convolution.products:depthwise",
            requires=[*requires, when.group_channels(1)],
            priority=11,
            prefers=[when.group_filters(1), when.layout("channels_last"), when.num_group(min=8)],
            rewrites=_PADS,
        )
        kernels += [im2col, depthwise]
    touching = when.that("some data, and a pad shorter than the kernel", _has_no_empty_window)
    dense = when.that("stride 1, or room for all outputs and no residual", _may_ignore_stride)
    scatter = _kernel(
        "Convolution",
        "scatter",
        "_convolution.scatter:Scatter",
        requires=[*_ANY_LAYER, touching, dense],
        priority=40,  # it bids against the tuned kernels
        prefers=[when.that("nearly every tap on padding", _cost.is_mostly_padding)],
        estimate=_cost.scatter_seconds,
        lower_bound=_cost.scatter_seconds,
    )
    few_pixels = when.that(
        "a few pixels, and a large weight that is not bound", _cost.has_few_pixels
    )
    kernels += [
        _kernel(
            operator,
            "scatter",
            "_convolution.products:im2col",
            requires=[*_SUMS_OF_PRODUCTS[operator], _NOT_NARROW],
            priority=40,
            prefers=[few_pixels],
            estimate=_cost.transposed_seconds,
            lower_bound=_cost.transposed_seconds,
        )
        for operator in ("Deconvolution", "ConvolutionBackwardData")
    ]
    layer = [_WIDE, *_ANY_ACTIVATION, when.residual()]
    return [
        *kernels,
        scatter,
        _kernel("FullyConnected", "matmul", "_products:FullyConnected", layer, priority=12),
        _kernel("MatMul", "matmul", "_products:MatMul", [_WIDE], priority=12),
    ]
