"""Gather: a view where the indices are known and evenly spaced, and otherwise a `Resample`."""

import numpy as np
import onnx_ir as ir

from opreg import DTypeError, ShapeError
from opreg.extend import Array
from opreg.interop.onnx._lowering.arguments import axis_in
from opreg.interop.onnx._lowering.arranging import picked, resampled, with_size
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor


def _check_range(indices: Array, size: int) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= index < size:
            raise ShapeError(f"the index {index} is out of range for an axis of size {size}")


# It picks from a known input itself, since exporters read every size with it.
@lowers("Gather", makes_views=True)
def _gather(recorder: Recorder, node: ir.Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = axis_in(node.attributes.get_int("axis", 0), x.ndim)
    size, known = x.shape[axis], indices.value
    if indices.dtype.kind != "i":
        raise DTypeError(f"indices takes signed integers, got {indices.dtype}")
    if known is None:
        result = resampled(recorder, x, axis, recorder.reshape(indices, [indices.size]))
        # `Resample` would take the nearest end for a bad index.
        recorder.guard(lambda _data, given: _check_range(given, size))
    else:
        _check_range(known, size)
        if (data := x.value) is not None:
            return Tensor.of(np.asarray(data.take(known, axis)))
        result = picked(recorder, x, axis, known.ravel().astype(np.int64) % max(size, 1))
    return recorder.reshape(result, with_size(x.shape, axis, *indices.shape))
