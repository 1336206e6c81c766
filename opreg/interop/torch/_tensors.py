"""Shows a tensor's memory to opreg as an array, in either memory format and without a copy."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from opreg._problem import Array, TensorSpec, as_dtype
from opreg._util.arrays import c_strides

DTYPES = {
    getattr(torch, name): as_dtype(name) for name in ("float16", "bfloat16", "float32", "float64")
}
_CPU = torch.device("cpu")


class Layout:
    """How tensors of one shape and dtype must lie in memory for an operator to use them.

    A channels-last tensor of shape (1, 3, 8, 8) is seen as a contiguous array of (1, 8, 8, 3).
    """

    def __init__(self, shape: Sequence[int], dtype: Any, is_last: bool) -> None:
        self._shape, self._dtype = tuple(shape), dtype
        axes = [*range(len(shape))]
        order = [0, *axes[2:], *axes[1:2]] if is_last else axes
        self.spec = TensorSpec(tuple(shape[axis] for axis in order), DTYPES[dtype])
        self._itemsize, steps = self.spec.dtype.itemsize, c_strides(self.spec)
        self._strides = tuple(steps[order.index(axis)] // self._itemsize for axis in axes)
        self._bytes: Any = ctypes.c_char * (math.prod(shape) * self._itemsize)

    @classmethod
    def of_array(cls, shape: Sequence[Any], dtype: Any, is_last: bool) -> Self:
        """Return the layout whose arrays have this shape."""
        return cls((shape[0], shape[-1], *shape[1:-1]) if is_last else shape, dtype, is_last)

    def empty(self) -> Any:
        return torch.empty_strided(self._shape, self._strides, dtype=self._dtype, device=_CPU)

    def conform(self, tensor: Any) -> Any:
        """Return the tensor if it lies like this, or else a copy that does."""
        strides = tensor.stride()
        lies_so = strides == self._strides or all(
            size == 1 or given == needed
            for size, given, needed in zip(self._shape, strides, self._strides, strict=True)
        )
        if lies_so and not tensor.data_ptr() % self._itemsize:
            return tensor
        return self.empty().copy_(tensor)

    def view(self, tensor: Any) -> Array:
        """Return an array that shares the memory of a tensor that lies like this."""
        # `Tensor.numpy` refuses bfloat16, and bars the tensor from ever being resized.
        memory = self._bytes.from_address(tensor.data_ptr())
        memory.owner = tensor
        return np.ndarray(self.spec.shape, self.spec.dtype, memory)
