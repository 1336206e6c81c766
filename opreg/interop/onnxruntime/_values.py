"""Makes ONNX Runtime's OrtValues, and writes into them."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._engine.host.runtime import as_value, library


def _memory(pointer: int, nbytes: int) -> Array:
    if nbytes and not pointer:
        raise RuntimeError("the pointer to the data is null")
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(pointer))


def value_at(pointer: int, element_type: Any, shape: Sequence[int]) -> Any:
    """Return an OrtValue of the caller's memory. The type is NumPy's, or ONNX's code for it."""
    if isinstance(element_type, int):
        element_type = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    if (dtype := np.dtype(element_type)).kind in "OSU":
        raise RuntimeError("only tensors of numbers can be bound")
    array = _memory(pointer, math.prod(shape) * dtype.itemsize).view(dtype).reshape(tuple(shape))
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return library().OrtValue.ortvalue_from_numpy_with_onnx_type(array, code)


def copy_value(target: Any, source: Any) -> None:
    """Both have the same type and shape."""
    bits = math.prod(source.shape()) * ir.DataType(source.element_type()).bitwidth
    if bits:
        ctypes.memmove(target.data_ptr(), source.data_ptr(), -(-bits // 8))


def owning_value(array: Array) -> Any:
    """Return a copy. What `numpy()` gives of a mere view would not keep the array alive."""
    view = as_value(array)
    own = library().OrtValue.ortvalue_from_shape_and_type(view.shape(), view.element_type())
    copy_value(own, view)
    return own
