"""Shows a tensor's memory to opreg as an array, in either memory format and without a copy."""

import ctypes
import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from numpy import ndarray

from opreg import TensorSpec
from opreg.extend import Array, as_dtype

DTYPES = {
    getattr(torch, name): as_dtype(name) for name in ("float16", "bfloat16", "float32", "float64")
}


class _Memory(ctypes.Array[ctypes.c_char]):
    """Serves all sizes, since ctypes is slow to make a type, and only the collector frees one."""

    __slots__ = ("owner",)
    _type_, _length_ = ctypes.c_char, sys.maxsize
    owner: Any


_memory_at: Any = _Memory.from_address


def bytes_at(address: int, count: int) -> memoryview:
    """Show memory without keeping it alive."""
    return ndarray(count, "u1", _memory_at(address)).data


class Layout:
    """How tensors of one shape and dtype must lie in memory for an operator to use them.

    A channels-last tensor of shape (1, 3, 8, 8) is seen as a contiguous array of (1, 8, 8, 3).
    """

    def __init__(self, shape: Sequence[int], dtype: Any, is_last: bool) -> None:
        self._shape = tuple(shape)
        axes = [*range(len(shape))]
        order = [0, *axes[2:], *axes[1:2]] if is_last else axes
        self.spec = TensorSpec(tuple(shape[axis] for axis in order), DTYPES[dtype])
        itemsize = self.spec.dtype.itemsize
        self._array_shape: Any = self.spec.shape
        self._strides = [math.prod(self._array_shape[order.index(axis) + 1 :]) for axis in axes]
        self._array_dtype = self.spec.dtype
        self._itemsize = itemsize
        self.empty = partial(
            torch.empty_strided, self._shape, self._strides, dtype=dtype, device=torch.device("cpu")
        )

    @classmethod
    def of_array(cls, shape: Sequence[Any], dtype: Any, is_last: bool) -> Self:
        """Return the layout whose arrays have this shape."""
        return cls((shape[0], shape[-1], *shape[1:-1]) if is_last else shape, dtype, is_last)

    def fits(self, tensor: Any) -> bool:
        axes = zip(self._shape, tensor.stride(), self._strides, strict=True)
        return all(size == 1 or given == needed for size, given, needed in axes)

    def copy(self, tensor: Any) -> Any:
        return self.empty().copy_(tensor)

    def view_of_copy(self, tensor: Any) -> Array:
        return self.view(self.copy(tensor))

    def view(self, tensor: Any) -> Array:
        """Return an array on the memory of a tensor that `fits`."""
        if (address := tensor.data_ptr()) % self._itemsize:
            return self.view_of_copy(tensor)
        # `Tensor.numpy` refuses bfloat16, and bars the tensor from ever being resized.
        memory = _memory_at(address)
        memory.owner = tensor
        return ndarray(self._array_shape, self._array_dtype, memory)
