"""`Device`: where some arrays lie, and how their library makes, moves and writes them."""

import importlib
import math
import re
from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np
from propcache import cached_property

from opreg._errors import DTypeError
from opreg._problem import HOST, Array, Location, TensorSpec, as_dtype, dtype_name
from opreg._sizes.templates import Sizeless
from opreg._util.arrays import conform
from opreg._util.cpus import cpu_model

_NARROW_FLOATS = ("float16", "bfloat16")  # the standard has neither
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *(*_NARROW_FLOATS, "float32", "float64", "complex64", "complex128"),
)
_DLPACK_CPU = 1
_STAND_INS = {"int64": "int32", "float64": "float32", "complex128": "complex64"}


class Device(Sizeless):
    """One device of one array library. To add a library, subclass it for an `ArrayHandler`.

    The methods suit a library of the Array API standard that computes at once. One that queues
    its work must define `wait`. Rewrites and portable kernels get theirs from
    `opreg.extend.device_of`. They name dtypes as NumPy does, and index by slices and `...`.

    Attributes:
        library: The name of the library's module, and the value of `problem.library`.
        kinds: The kinds of device that the library may have, the best first.
        handle: The library's own name for the device. None stands for wherever the library will
            put the work, as while JAX traces a function.
        is_mutable: Whether an array can be written to, also through a slice, a `reshape` or a
            `permute` of it.
        has_values: Is False if arrays have only a shape and a dtype.
    """

    library: ClassVar[str]
    kinds: ClassVar[tuple[str, ...]] = ()
    is_mutable = True
    has_values = True

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        kind, _, number = self.name().partition(":")
        self.location = Location(self.library, kind, int(number) if number else None)
        self._dtypes: dict[str, Any] = {}
        self._numpy_dtypes: dict[Any, np.dtype[Any]] = {}

    @cached_property
    def xp(self) -> Any:
        """The library's Array API namespace."""
        return self.namespace()

    @classmethod
    def namespace(cls) -> Any:
        """Import the library, and return its namespace."""
        return importlib.import_module(cls.library)

    @classmethod
    def handles(cls, kind: str) -> Iterable[Hashable]:
        """List the devices of this machine, or just those of one kind. The usual one is first."""
        return list(cls.namespace().__array_namespace_info__().devices())

    @staticmethod
    def handle_of(array: Any) -> Any:
        """Return an array's handle, which must be hashable. This is asked in every call."""
        return array.device

    def name(self) -> str:
        """Return the kind, and the number if there may be several, as in "cuda:1"."""
        text = str(self.handle).lower()
        if "cpu" in text or self.handle is None:
            return "cpu"
        return str(["device", *re.findall(r"[a-z]\w*(?::\d+)?", text)][-1])

    def model(self) -> str:
        """Name the hardware. A tuning applies to the devices of one model."""
        return cpu_model()

    def wait(self, *arrays: Any) -> None:
        """Return once the work that was queued for these arrays is done."""

    def scope(self, is_transform: bool) -> AbstractContextManager[Any] | None:
        """Return the context in which a kernel runs, or None if it needs none just now.

        It makes the device the current one, and leaves the stream as it is. Unless the kernel is a
        transform, it also has matrix products keep all the digits of their dtype.
        """
        return None

    def lasting(self) -> AbstractContextManager[Any]:
        """Return the context in which to make arrays for later calls, such as packed weights.

        It leaves any mode of the caller's that would spoil them, such as a trace.
        """
        return nullcontext()

    def dtypes(self) -> dict[str, Any]:
        """Return the library's dtypes that this device has, by their names in NumPy."""
        if not self._dtypes:
            xp = self.xp
            found = {name: getattr(xp, name) for name in _DTYPES if hasattr(xp, name)}
            if hasattr(xp, "__array_namespace_info__"):  # since the standard of 2023
                listed = xp.__array_namespace_info__().dtypes(device=self.handle)
                found = {n: each for n, each in found.items() if n in (*listed, *_NARROW_FLOATS)}
            self._dtypes = found
        return self._dtypes

    def dtype(self, dtype: Any) -> Any:
        """Return the library's form of a dtype. One of 32 bits stands in for one that it lacks."""
        name, known = dtype_name(as_dtype(dtype)), self.dtypes()
        if (found := known.get(name, known.get(_STAND_INS.get(name, name)))) is None:
            raise DTypeError(f"the call needs {name}, which {self.location} does not have")
        return found

    def has(self, dtype: Any) -> bool:
        return dtype_name(as_dtype(dtype)) in self.dtypes()

    def dtype_of(self, array: Any) -> np.dtype[Any]:
        """Return an array's dtype as NumPy has it."""
        if (dtype := self._numpy_dtypes.get(array.dtype)) is None:
            name = next((n for n, own in self.dtypes().items() if own == array.dtype), None)
            if name is None:
                raise DTypeError(f"opreg does not take {self.library}'s dtype {array.dtype}")
            dtype = self._numpy_dtypes[array.dtype] = as_dtype(name)
        return dtype

    def spec_of(self, array: Any) -> TensorSpec:
        return TensorSpec(tuple(array.shape), self.dtype_of(array))

    def from_numpy(self, array: Array) -> Any:
        """Copy an array to the device. Only the kit, `compare` and `tune` do."""
        dtype = self.dtype(array.dtype)
        return self.xp.asarray(np.array(array, order="C"), dtype=dtype, device=self.handle)

    def to_numpy(self, array: Any) -> Array:
        """Copy an array to the host, as the kit, `compare` and an input's `check` must.

        From another device than the CPU, DLPack needs NumPy 2.1.
        """
        options: Any = {} if array.__dlpack_device__()[0] == _DLPACK_CPU else {"device": "cpu"}
        return np.array(np.from_dlpack(array, **options))

    def new(self, shape: tuple[int, ...], dtype: Any, value: Any = None) -> Any:
        """Make an array that is filled with a value, or else is uninitialised."""
        options = {"dtype": self.dtype(dtype), "device": self.handle}
        if value is None:
            return self.xp.empty(shape, **options)
        # NumPy's zeros take no time until they are read.
        if value == 0 and math.copysign(1, value) > 0:
            return self.xp.zeros(shape, **options)
        return self.xp.full(shape, value, **options)

    def arange(self, count: int) -> Any:
        return self.xp.arange(count, dtype=self.dtype(np.int64), device=self.handle)

    def astype(self, array: Any, dtype: Any) -> Any:
        """Cast an array, unless it has that dtype."""
        own = self.dtype(dtype)
        return array if array.dtype == own else self.xp.astype(array, own)

    def copy(self, array: Any) -> Any:
        return self.xp.asarray(array, copy=True)

    def contiguous(self, array: Any) -> Any:
        """Return the array in C order, if its library lets a kernel see how it lies."""
        return array

    def conform(self, array: Any, dtype: Any) -> Any:
        """Return the array as a kernel gets it: contiguous, and of this dtype."""
        return self.contiguous(self.astype(array, dtype))

    def reshape(self, array: Any, shape: Iterable[int]) -> Any:
        return self.xp.reshape(array, tuple(shape))

    def permute(self, array: Any, axes: Iterable[int]) -> Any:
        return self.xp.permute_dims(array, tuple(axes))

    def may_share_memory(self, first: Any, second: Any) -> bool:
        """Say whether writing to one array could change the other."""
        return self.is_mutable or first is second

    def fresh(self, result: Any, others: Iterable[Any]) -> Any:
        """Return a result contiguous, and as a copy if writing to it could change another array."""
        for other in others:
            if isinstance(other, type(result)) and self.may_share_memory(result, other):
                return self.contiguous(self.copy(result))
        return self.contiguous(result)

    def part(self, array: Any, *index: Any) -> Any:
        """Return `array[*index]`. As in NumPy, a slice may pass the end, or run backwards."""
        slices, flipped = _forwards(array.shape, index)
        return self.xp.flip(array[slices], axis=flipped) if flipped else array[slices]

    def put(self, array: Any, index: tuple[Any, ...], values: Any, add: bool = False) -> Any:
        """Do `array[index] = values`, or `+=`, and return the array that now has them.

        That is another array if they are not mutable, so always go on with the result.
        """
        slices, flipped = _forwards(array.shape, index)
        if hasattr(values, "dtype") and values.dtype != array.dtype:
            values = self.xp.astype(values, array.dtype)
        if flipped:
            values = self.xp.flip(values, axis=flipped)
        if not self.is_mutable and hasattr(array, "at"):
            return array.at[slices].add(values) if add else array.at[slices].set(values)
        if add and array.dtype == self.xp.bool:
            array[slices] |= values
        elif add:
            array[slices] += values
        else:
            array[slices] = values
        return array


def _forwards(shape: Any, index: tuple[Any, ...]) -> tuple[tuple[slice, ...], tuple[int, ...]]:
    """Return a slice for each axis that every library takes, and the axes that ran backwards."""
    at = index.index(...) if ... in index else len(index)
    before, after = index[:at], index[at + 1 :]
    whole = (*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after)
    slices, flipped = [], []
    for axis, (size, each) in enumerate(zip(shape, whole, strict=True)):
        taken = range(size)[each]
        if len(taken) > 1 and taken.step < 0:
            taken = taken[::-1]
            flipped.append(axis)
        step = taken.step if len(taken) > 1 else 1
        slices.append(slice(taken[0], taken[-1] + 1, step) if taken else slice(0, 0))
    return tuple(slices), tuple(flipped)


class Host(Device):
    """NumPy's arrays, for the code that serves every device."""

    library, kinds = "numpy", ("cpu",)

    def __init__(self) -> None:
        self.handle, self.location = "cpu", HOST

    def dtype(self, dtype: Any) -> Any:
        return dtype if isinstance(dtype, np.dtype) else as_dtype(dtype)

    def has(self, dtype: Any) -> bool:
        return True

    def dtype_of(self, array: Any) -> Any:
        return array.dtype

    def from_numpy(self, array: Array) -> Any:
        return array

    def to_numpy(self, array: Any) -> Array:
        return np.asarray(array)

    def astype(self, array: Any, dtype: Any) -> Any:
        return np.asarray(array, self.dtype(dtype))

    def copy(self, array: Any) -> Any:
        return array.copy()

    def contiguous(self, array: Any) -> Any:
        return conform(array, array.dtype)

    conform = staticmethod(conform)

    def reshape(self, array: Any, shape: Iterable[int]) -> Any:
        return array.reshape(shape)

    def permute(self, array: Any, axes: Iterable[int]) -> Any:
        return array.transpose(*axes)

    def may_share_memory(self, first: Any, second: Any) -> bool:
        return np.may_share_memory(first, second)

    def part(self, array: Any, *index: Any) -> Any:
        return array[index]

    def put(self, array: Any, index: tuple[Any, ...], values: Any, add: bool = False) -> Any:
        if add:
            array[index] += values
        else:
            array[index] = values
        return array


NUMPY = Host()
