"""MatMul. A pass has already restated Gemm in its terms."""

import numpy as np
import onnx_ir as ir

from opreg import ShapeError
from opreg.interop.onnx._lowering.layer import call_layer
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Sizes, Tensor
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


def product_shape(a: Tensor, b: Tensor) -> Sizes:
    """Return that of a product of matrices, or of stacks of them."""
    pairs = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if a.shape[-1] != b.shape[-2] or any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise ShapeError(f"cannot multiply shape {a.shape} by {b.shape}")
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _as_it_lies(x: Tensor) -> tuple[Tensor, bool]:
    """Return a factor that takes no copy if there is one, and whether it is transposed."""
    x = x.without_repeats(range(x.ndim - 2))
    turned = x.moveaxis(-1, -2)
    return (turned, True) if turned.is_dense and not x.is_dense else (x, False)


def matmul(recorder: Recorder, a: Tensor, b: Tensor) -> Tensor:
    if not (a.ndim and b.ndim):
        raise ShapeError(f"cannot multiply shape {a.shape} by {b.shape}")
    if b.ndim == 2 and b.size and b.buffer.known is not None:
        return _by_one_matrix(recorder, recorder.node, a, b)
    left = a if a.ndim > 1 else recorder.reshape(a, (1, a.size))
    right = b if b.ndim > 1 else recorder.reshape(b, (b.size, 1))
    *batch, rows, columns = product_shape(left, right)
    shape = (*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1))
    if not (a.size and b.size):
        return Tensor.of(np.zeros((), a.dtype)).broadcast_to(shape)
    (left, ta), (right, tb) = _as_it_lies(left), _as_it_lies(right)
    result = recorder.call("MatMul", {"a": left, "b": right}, transpose_a=ta, transpose_b=tb)
    return recorder.reshape(result.broadcast_to((*batch, rows, columns)), shape)


@lowers("MatMul")
def _matmul(recorder: Recorder, node: ir.Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind in "iu":
        raise Decline(f"the dtype {a.dtype}")
    return matmul(recorder, a, b)
