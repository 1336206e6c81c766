"""MatMul. A pass has already restated Gemm in its terms."""

import math

import numpy as np
import onnx_ir as ir

from opreg import ShapeError
from opreg.interop.onnx._lowering.layer import call_layer
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._reading.graphs import FUSED


@lowers("MatMul", domain=FUSED)
def _by_one_matrix(
    recorder: Recorder,
    node: ir.Node,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    if not data.ndim or data.shape[-1] != weight.shape[0]:
        raise ShapeError(f"cannot multiply shape {data.shape} by {weight.shape}")
    # The rows are independent, so they are taken in the order in which they lie.
    order = (*(axis for axis in data.order if axis != data.ndim - 1), data.ndim - 1)
    inputs = {"data": data.transpose(order), "weight": weight.transpose((1, 0)), "bias": bias}
    operator = "FullyConnected"
    return call_layer(recorder, operator, inputs, {"flatten": False}, order, residual)


@lowers("MatMul")
def matmul(recorder: Recorder, node: ir.Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind in "iu":
        raise Decline(f"the dtype {a.dtype}")
    if not (a.ndim and b.ndim):
        raise ShapeError(f"cannot multiply shape {a.shape} by {b.shape}")
    if b.ndim == 2 and b.size:
        return _by_one_matrix(recorder, node, a, b)
    left = a if a.ndim > 1 else recorder.reshape(a, (1, a.size))
    right = b if b.ndim > 1 else recorder.reshape(b, (b.size, 1))
    (*left_batch, rows, depth), (*right_batch, right_depth, columns) = left.shape, right.shape
    pairs = zip(reversed(left_batch), reversed(right_batch), strict=False)
    if depth != right_depth or any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise ShapeError(f"cannot multiply shape {a.shape} by {b.shape}")
    batch = np.broadcast_shapes(left_batch, right_batch)
    shape = (*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1))
    if not (a.size and b.size):
        return Tensor.of(np.zeros((), a.dtype)).broadcast_to(shape)
    # Each product is one group of a 1x1 convolution: the left matrix holds its filters, and each
    # row of the right one is a channel.
    groups = math.prod(batch)
    weight = recorder.reshape(left.broadcast_to((*batch, rows, depth)), (groups * rows, depth, 1))
    data = recorder.reshape(
        right.broadcast_to((*batch, depth, columns)), (1, groups * depth, columns)
    )
    result = recorder.call("Convolution", {"data": data, "weight": weight}, num_group=groups)
    return recorder.reshape(result, shape)
