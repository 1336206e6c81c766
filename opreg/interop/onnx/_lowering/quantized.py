"""The layers on bytes, each of which runs as a convolution of channels-last data.

Those that write bytes are a `QuantizedConvolution`, and ConvInteger and MatMulInteger are an
`IntegerConvolution`. None is left to ONNX Runtime, whose sums saturate on some CPUs, and which
takes no zero point for each row.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import DTypeError, ShapeError, infer
from opreg.interop.onnx._lowering.attributes import attributes_of
from opreg.interop.onnx._lowering.elementwise.expressions import BYTES, FLOATS, Chain, Term, cast
from opreg.interop.onnx._lowering.elementwise.quantizing import dequantize, quantize
from opreg.interop.onnx._lowering.layers import matmul
from opreg.interop.onnx._lowering.pooling import pool
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Picks, Tensor
from opreg.interop.onnx._lowering.windows import convolution_params, integers_of, transposed_params
from opreg.interop.onnx._reading.graphs import FUSED
from opreg.sizes import sizes_in

# The inputs of QLinearConv, and then those for a residual, which a pass may add.
_INPUTS = (
    *("data", "data_scale", "data_zero_point", "weight", "weight_scale", "weight_zero_point"),
    *("output_scale", "output_zero_point", "bias"),
    *("residual", "residual_scale", "residual_zero_point", "layer_scale", "layer_zero_point"),
)
_IMAGES = ("data", "weight", "residual")
_MOST_AVERAGED = 2**14  # pixels; past that, weights as large as the image cost more than floats
_INT16, _INT32, _INT64, _SINGLE, _DOUBLE = map(np.dtype, ("i2", "i4", "i8", "f4", "f8"))
_DEEPEST_SINGLE = 2**24 // 255**2  # products whose sum float32 holds exactly


def _named(inputs: Sequence[Tensor | None]) -> dict[str, Tensor]:
    return {name: each for name, each in zip(_INPUTS, inputs, strict=False) if each is not None}


def _convolve(recorder: Recorder, inputs: dict[str, Tensor], params: dict[str, Any]) -> Tensor:
    """Record the call. The images and the result have their channels on axis 1, as in ONNX."""
    turned = {name: each.moveaxis(1, -1) for name, each in inputs.items() if name in _IMAGES}
    params = params | recorder.node.meta.get("activation", {}) | {"layout": "channels_last"}
    return recorder.call("QuantizedConvolution", inputs | turned, **params).moveaxis(-1, 1)


@lowers("QLinearConv")
@lowers("QLinearConv", domain=FUSED)
def _convolution(recorder: Recorder, node: ir.Node, *given: Tensor | None) -> Tensor:
    inputs = _named(given)
    params = convolution_params(attributes_of(node), inputs["data"].shape, inputs["weight"].shape)
    return _convolve(recorder, inputs, params)


@lowers("QLinearMatMul", domain=FUSED)
def _product(recorder: Recorder, node: ir.Node, *given: Tensor | None) -> Tensor:
    """Each row is a pixel of a 1x1 layer. The weight comes as (columns, depth)."""
    inputs = _named(given)
    shape, (columns, depth) = inputs["data"].shape, inputs["weight"].shape
    if shape[-1:] != (depth,):
        raise ShapeError(f"cannot multiply shape {shape} by {depth, columns}")
    for name in inputs.keys() & {"data", "residual"}:
        rows = (1, math.prod(shape[:-1]), inputs[name].shape[-1])
        inputs[name] = recorder.reshape(inputs[name], rows).moveaxis(-1, 1)
    inputs["weight"] = recorder.reshape(inputs["weight"], (columns, depth, 1))
    return recorder.reshape(_convolve(recorder, inputs, {}).moveaxis(1, -1), (*shape[:-1], columns))


def _mean_in_float(recorder: Recorder, inputs: dict[str, Tensor]) -> Tensor:
    chain, terms = Chain(recorder), {name: Term.of(each) for name, each in inputs.items()}
    real = dequantize(chain, terms["data"], terms["data_scale"], terms["data_zero_point"])
    mean = Term.of(pool(recorder, chain.tensor(real), pool_type="avg", global_pool=True))
    return chain.tensor(quantize(chain, mean, terms["output_scale"], terms["output_zero_point"]))


@lowers("QLinearAveragePool", "QLinearGlobalAveragePool", domain=FUSED)
def _average(recorder: Recorder, node: ir.Node, *given: Tensor | None) -> Tensor:
    """An average is a depthwise layer whose weights are all 1, with the scale 1 / taps."""
    inputs, attributes = _named(given), attributes_of(node)
    shape = inputs["data"].shape
    if len(shape) < 3 or 0 in shape[1:]:
        raise ShapeError(f"cannot pool data of shape {shape}")
    kernel = integers_of(attributes, "kernel_shape", (len(shape) - 2,), 1) or shape[2:]
    is_global = node.op_type.endswith("GlobalAveragePool")  # its weights would fix an open size
    if is_global and (sizes_in(kernel) or math.prod(kernel) > _MOST_AVERAGED):
        return _mean_in_float(recorder, inputs)
    inputs["weight"] = Tensor.of(np.ones((), np.int8)).broadcast_to((shape[1], 1, *kernel))
    inputs["weight_scale"] = Tensor.of(np.array(1 / math.prod(kernel), np.float32))
    inputs["weight_zero_point"] = Tensor.of(np.zeros((), np.int8))
    params = convolution_params(attributes | {"group": shape[1]}, shape, inputs["weight"].shape)
    return _convolve(recorder, inputs, params)


@lowers("QLinearConvTranspose", domain=FUSED)
def _transposed(recorder: Recorder, node: ir.Node, *given: Tensor | None) -> Tensor:
    """A pass has made a filter for each phase of the stride. Their results are interleaved here."""
    inputs, stated = _named(given), node.meta["weight_shape"]
    shape, taps = inputs["data"].shape, inputs["weight"].shape[2:]
    params = transposed_params(attributes_of(node), shape, stated)
    batch, filters, *wanted = infer("Deconvolution", shape, stated, **params).output.shape
    strides, groups = params["stride"], params["num_group"]
    kept = [Picks(pad[0], n) for pad, n in zip(params["pad"], wanted, strict=True)]
    axes = zip(shape[2:], taps, strides, [each.start + each.count for each in kept], strict=True)
    pad = tuple((k - 1, max(-(-stop // stride) - n, 0)) for n, k, stride, stop in axes)
    phases = _convolve(recorder, inputs, {"pad": pad, "num_group": groups})
    sizes, rank = phases.shape[2:], len(strides)
    split = recorder.reshape(phases, (batch, groups, *strides, filters // groups, *sizes))
    paired = (at for axis in range(rank) for at in (rank + 3 + axis, 2 + axis))
    source = split.transpose((0, 1, rank + 2, *paired))
    whole = (batch, filters, *map(math.prod, zip(sizes, strides, strict=True)))
    result = Tensor.new(whole, phases.dtype, (0, *range(2, rank + 2), 1))
    recorder.assemble([(source, recorder.reshape(result, source.shape))])
    for axis, picks in enumerate(kept, 2):
        result = result.slice(axis, picks)
    return result


def _along(recorder: Recorder, values: Tensor, axis: int) -> Term:
    """Shape a zero point or a scale. A vector has an entry for each place on a negative axis."""
    if values.size == 1:
        return Term.of(recorder.reshape(values, ()))
    added = (1,) * (-1 - axis) if values.ndim == 1 else ()
    return Term.of(recorder.reshape(values, values.shape + added))


def _centred(
    recorder: Recorder, x: Tensor, zero: Tensor | None, axis: int, dtype: np.dtype[Any]
) -> Tensor:
    if zero is None:
        return cast(recorder, x, dtype)
    chain = Chain(recorder)
    result = chain("sub", Term.of(x), _along(recorder, zero, axis))
    if result.shape != x.shape:
        raise ShapeError(f"a zero point of shape {zero.shape} does not fit shape {x.shape}")
    return cast(recorder, chain.whole(result), dtype)


def _sums(
    recorder: Recorder, data: Tensor, weight: Tensor, zero: Tensor | None, **params: Any
) -> Tensor:
    """Record the layer channels-last, the layout that the 8-bit kernels are made for."""
    zero = None if zero is None else recorder.reshape(zero, ())
    inputs = {"data": data, "weight": weight, "data_zero_point": zero}
    return recorder.call("IntegerConvolution", inputs, layout="channels_last", **params)


@lowers("ConvInteger")
@lowers("ConvInteger", domain=FUSED)
def _integer_convolution(
    recorder: Recorder,
    node: ir.Node,
    data: Tensor,
    weight: Tensor,
    zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
) -> Tensor:
    # A pass may have widened the weight.
    if data.dtype not in BYTES or not (weight.dtype in BYTES or node.domain == FUSED):
        raise DTypeError(f"takes int8, uint8, got {data.dtype} and {weight.dtype}")
    params = convolution_params(attributes_of(node), data.shape, weight.shape)
    if weight_zero:
        weight = _centred(recorder, weight, weight_zero, -weight.ndim, _INT16)
    sums = _sums(recorder, data.moveaxis(1, -1), weight.moveaxis(1, -1), zero, **params)
    return sums.moveaxis(-1, 1)


@lowers("MatMulInteger", domain=FUSED)
def _by_one_matrix(
    recorder: Recorder, node: ir.Node, data: Tensor, weight: Tensor, zero: Tensor | None = None
) -> Tensor:
    depth, columns = weight.shape
    if data.shape[-1:] != (depth,):
        raise ShapeError(f"cannot multiply shape {data.shape} by {weight.shape}")
    rows = math.prod(data.shape[:-1])
    image = (1, rows) if rows else (0, 1)  # a batch may be empty, but an image may not
    filters = recorder.reshape(weight.transpose((1, 0)), (columns, 1, depth))
    sums = _sums(recorder, recorder.reshape(data, (*image, depth)), filters, zero)
    return recorder.reshape(sums, (*data.shape[:-1], columns))


@lowers("MatMulInteger")
def _integer_product(
    recorder: Recorder,
    node: ir.Node,
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
) -> Tensor:
    if not BYTES.issuperset((a.dtype, b.dtype)):
        raise Decline(f"inputs of {a.dtype} and {b.dtype}")
    if b.ndim == 2 and b.size and (a_zero is None or a_zero.size == 1):
        weight = _centred(recorder, b, b_zero, -1, _INT16) if b_zero else b
        return _by_one_matrix(recorder, node, a, weight, a_zero)
    real = _SINGLE if max(a.shape[-1:], default=0) <= _DEEPEST_SINGLE else _DOUBLE
    left, right = _centred(recorder, a, a_zero, -2, real), _centred(recorder, b, b_zero, -1, real)
    sums = matmul(recorder, left, right)
    # Past int32 a sum wraps around, which a cast from a float does not.
    return cast(recorder, sums if real == _SINGLE else cast(recorder, sums, _INT64), _INT32)


@lowers("QLinearMatMul")
def _requantized(recorder: Recorder, node: ir.Node, *inputs: Tensor) -> Tensor:
    """The rare forms, which are not restated while the model is read."""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    if zero.dtype not in BYTES or scale.dtype not in FLOATS:
        raise Decline(f"a result of {zero.dtype} with a scale of {scale.dtype}")
    f, sums = Chain(recorder), Term.of(_integer_product(recorder, node, a, b, a_zero, b_zero))
    a_scale, b_scale, scale = (cast(recorder, x, _SINGLE) for x in (a_scale, b_scale, scale))
    real = f("mul", sums, f("mul", _along(recorder, a_scale, -2), _along(recorder, b_scale, -1)))
    result = quantize(f, real, Term.of(scale), Term.of(zero), axis=-2)
    return f.tensor(result).broadcast_to(sums.shape)
