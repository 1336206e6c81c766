"""The layers that read and write bytes. Each is a `QuantizedConvolution` on channels-last data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import ShapeError, infer
from opreg.interop.onnx._lowering.arguments import attributes_of
from opreg.interop.onnx._lowering.elementwise.expressions import Chain, Term
from opreg.interop.onnx._lowering.elementwise.quantizing import dequantize, quantize
from opreg.interop.onnx._lowering.layer import activation_params
from opreg.interop.onnx._lowering.pooling import pool
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._lowering.windows import convolution_params, integers_of, transposed_params
from opreg.interop.onnx._reading.graphs import FUSED

# The inputs of QLinearConv, and then the residual that a pass may add.
_INPUTS = (
    *("data", "data_scale", "data_zero_point", "weight", "weight_scale", "weight_zero_point"),
    *("output_scale", "output_zero_point", "bias"),
    *("residual", "residual_scale", "residual_zero_point"),
)
_IMAGES = ("data", "weight", "residual")
_MOST_AVERAGED = 2**14  # pixels; past that, weights as large as the image cost more than floats


def _named(inputs: Sequence[Tensor | None]) -> dict[str, Tensor]:
    return {name: each for name, each in zip(_INPUTS, inputs, strict=False) if each is not None}


def _convolve(recorder: Recorder, inputs: dict[str, Tensor], params: dict[str, Any]) -> Tensor:
    """Record the call. The images and the result have their channels on axis 1, as in ONNX."""
    turned = {name: each.moveaxis(1, -1) for name, each in inputs.items() if name in _IMAGES}
    params = params | activation_params(recorder.node) | {"layout": "channels_last"}
    operator = "QuantizedConvolution"
    return recorder.call(operator, inputs | turned, **params).moveaxis(-1, 1)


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
    if node.op_type.endswith("GlobalAveragePool") and math.prod(kernel) > _MOST_AVERAGED:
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
    kept = [range(pad[0], pad[0] + n) for pad, n in zip(params["pad"], wanted, strict=True)]
    axes = zip(shape[2:], taps, strides, kept, strict=True)
    pad = tuple((k - 1, max(-(-each.stop // stride) - n, 0)) for n, k, stride, each in axes)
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
