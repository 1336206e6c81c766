"""ConvInteger and MatMulInteger, and the forms of QLinearMatMul that are not restated.

None is left to ONNX Runtime, whose sums saturate on some CPUs, and which takes no zero point for
each row.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg import DTypeError, ShapeError
from opreg.interop.onnx._lowering.arguments import attributes_of
from opreg.interop.onnx._lowering.elementwise.expressions import BYTES, FLOATS, Chain, Term, cast
from opreg.interop.onnx._lowering.elementwise.quantizing import quantize
from opreg.interop.onnx._lowering.matmul import matmul
from opreg.interop.onnx._lowering.recorder import Decline, Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._lowering.windows import convolution_params
from opreg.interop.onnx._reading.graphs import FUSED

_INT16, _INT32, _INT64, _SINGLE, _DOUBLE = map(np.dtype, ("i2", "i4", "i8", "f4", "f8"))
_DEEPEST_SINGLE = 2**24 // 255**2  # products whose sum float32 holds exactly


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
    return cast(recorder, chain.tensor(result).broadcast_to(x.shape), dtype)


def _sums(
    recorder: Recorder, data: Tensor, weight: Tensor, zero: Tensor | None, **params: Any
) -> Tensor:
    """Record the layer channels-last, the layout that the 8-bit kernels are made for."""
    zero = None if zero is None else recorder.reshape(zero, ())
    inputs = {"data": data, "weight": weight, "data_zero_point": zero}
    operator = "IntegerConvolution"
    return recorder.call(operator, inputs, layout="channels_last", **params)


@lowers("ConvInteger")
@lowers("ConvInteger", domain=FUSED)
def _convolution(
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
def _product(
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
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    if zero.dtype not in BYTES or scale.dtype not in FLOATS:
        raise Decline(f"a result of {zero.dtype} with a scale of {scale.dtype}")
    f, sums = Chain(recorder), Term.of(_product(recorder, node, a, b, a_zero, b_zero))
    a_scale, b_scale, scale = (cast(recorder, x, _SINGLE) for x in (a_scale, b_scale, scale))
    real = f("mul", sums, f("mul", _along(recorder, a_scale, -2), _along(recorder, b_scale, -1)))
    result = quantize(f, real, Term.of(scale), Term.of(zero), axis=-2)
    return f.tensor(result).broadcast_to(sums.shape)
