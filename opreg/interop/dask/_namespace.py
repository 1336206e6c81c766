"""The array functions that a gradient rule gets as `xp` for Dask arrays: mostly Dask's own."""

from typing import Any

import dask.array as da
import numpy as np

from opreg.interop.dask._blocks import as_blocks

asarray = as_blocks


def astype(array: Any, dtype: np.dtype[Any]) -> Any:
    return array.astype(dtype)


def reshape(array: Any, shape: tuple[int, ...]) -> Any:
    # Dask's reshape divides by the sizes, so it fails on an empty array.
    return da.reshape(array, shape) if array.size else as_blocks(np.empty(shape, array.dtype))


def sum(array: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Sum in double precision, so that the error does not grow with the array."""
    if array.dtype.kind in "biu":
        return array.sum(axis, keepdims=keepdims)
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    return array.sum(axis, dtype=wide, keepdims=keepdims).astype(array.dtype)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(da, name)
