"""ConvInteger and MatMulInteger, once a pass has taken the zero points off their weights."""

import math
from typing import Any

import onnx_ir as ir

from opreg._errors import ShapeError
from opreg._problem import TensorSpec
from opreg._registry.names import builtin_name
from opreg.interop.onnx._calls import call_of
from opreg.interop.onnx._engine.lowering import lowers
from opreg.interop.onnx._engine.recorder import Recorder
from opreg.interop.onnx._engine.tensor import Tensor
from opreg.interop.onnx._graphs import FUSED
from opreg.interop.onnx._lowering.arguments import attributes_of


def _sums(
    recorder: Recorder, data: Tensor, weight: Tensor, zero: Tensor | None, **params: Any
) -> Tensor:
    """Record the layer channels-last, the layout that the 8-bit kernels are made for."""
    zero = None if zero is None else recorder.reshape(zero, ())
    inputs = {"data": data, "weight": weight, "data_zero_point": zero}
    operator = builtin_name("_IntegerConvolution")
    return recorder.call(operator, inputs, layout="channels_last", **params)


@lowers("ConvInteger", domain=FUSED)
def _convolution(
    recorder: Recorder, node: ir.Node, data: Tensor, weight: Tensor, zero: Tensor | None = None
) -> Tensor:
    specs = TensorSpec(data.shape, data.dtype), TensorSpec(weight.shape, "int8")
    params = call_of(node.op_type, attributes_of(node), *specs).params
    sums = _sums(recorder, data.moveaxis(1, -1), weight.moveaxis(1, -1), zero, **params)
    return sums.moveaxis(-1, 1)


@lowers("MatMulInteger", domain=FUSED)
def _product(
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
