"""The devices of PyTorch, CuPy, JAX and array-api-strict. A library is imported at first use."""

import importlib
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

import opreg
from opreg.extend import Array, ForkSafeLock, as_array, as_dtype

_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_DOUBLES = ("float64", "complex128")


class _FullProducts:
    """Turns TF32 and bfloat16 off in PyTorch's float32 products, while any thread is inside.

    PyTorch has an older switch for that and newer ones, and some of its code raises if they
    disagree. The newer ones, since 2.9, are reached by `torch._C`, which saves microseconds.

    Attributes:
        changes: How often the switches were turned or put back. It is odd while they are turned.
    """

    def __init__(self) -> None:
        self.changes, self._inside, self._lock = 0, 0, ForkSafeLock()

    def __enter__(self) -> None:
        torch = sys.modules["torch"]
        with self._lock:
            if not self._inside:
                self.changes += 1
                ask = getattr(torch._C, "_get_fp32_precision_getter", None)
                self._newer = [(each, ask(each, "matmul")) for each in ("cuda", "mkldnn") if ask]
                try:
                    self._older = torch.get_float32_matmul_precision()
                    torch.set_float32_matmul_precision("highest")  # which turns them all
                except RuntimeError:  # the user has set the newer ones alone
                    self._older = None
                    for backend, _ in self._newer:
                        torch._C._set_fp32_precision_setter(backend, "matmul", "ieee")
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        torch = sys.modules["torch"]
        with self._lock:
            self._inside -= 1
            if not self._inside:
                if self._older is not None:
                    torch.set_float32_matmul_precision(self._older)
                for backend, precision in self._newer:
                    # "none" follows the general switch, as this one may have done.
                    torch._C._set_fp32_precision_setter(backend, "matmul", "none")
                    if torch._C._get_fp32_precision_getter(backend, "matmul") != precision:
                        torch._C._set_fp32_precision_setter(backend, "matmul", precision)
                self.changes += 1


_full_products = _FullProducts()


class Torch(opreg.Device):
    """Each call asks it several things, by `torch._C`, as the public ways take microseconds."""

    library, kinds = "torch", ("cuda", "mps", "xpu", "cpu", "meta")

    def __init__(self, handle: Any) -> None:
        import torch

        super().__init__(handle)
        self._torch, self._kind, self.has_values = torch, handle.type, handle.type != "meta"
        module = None if handle.type in ("cpu", "meta") else getattr(torch, handle.type, None)
        self._module: Any = module if module is not None and module.is_available() else None
        self._has_siblings = self._module is not None and self._module.device_count() > 1
        self._is_any_autocast = torch._C._is_any_autocast_enabled
        self._precision = torch.get_float32_matmul_precision  # before PyTorch 2.9
        if ask := getattr(torch._C, "_get_fp32_precision_getter", None):
            self._precision = partial(ask, "mkldnn" if handle.type == "cpu" else "cuda", "matmul")
        lacking = _DOUBLES if handle.type == "mps" else ()
        self._own_dtypes = {name: getattr(torch, name) for name in _DTYPES if name not in lacking}

    @classmethod
    def namespace(cls) -> Any:
        return importlib.import_module("array_api_compat.torch")

    @classmethod
    def handles(cls, kind: str) -> Iterable[Hashable]:
        import torch

        if kind in ("cpu", "meta"):
            return [torch.device(kind)]
        module = getattr(torch, kind)
        count = module.device_count() if module.is_available() else 0
        first = module.current_device() if count > 1 else 0
        return [torch.device(kind, (first + number) % count) for number in range(count)]

    def name(self) -> str:
        return str(self.handle)

    def model(self) -> str:
        ask = getattr(self._module, "get_device_name", None)
        return str(ask(self.handle)) if ask else super().model()

    def wait(self, *arrays: Any) -> None:
        if self._module is not None:
            self._module.synchronize(*[self.handle] * self._has_siblings)

    def scope(self, is_transform: bool) -> AbstractContextManager[Any] | None:
        is_elsewhere = self._has_siblings and self._module.current_device() != self.handle.index
        is_autocast = self._is_any_autocast() or self._kind == "mps"  # which that leaves out
        # Another thread may have turned the switches, and be about to put them back.
        changes = _full_products.changes
        may_round = not is_transform and (
            self._precision() in ("tf32", "bf16", "high", "medium")
            or changes % 2 == 1
            or changes != _full_products.changes
        )
        if is_elsewhere or is_autocast:
            return self._scope(is_elsewhere, may_round)
        return _full_products if may_round else None

    @contextmanager
    def _scope(self, is_elsewhere: bool, may_round: bool) -> Iterator[None]:
        with ExitStack() as stack:
            if is_elsewhere:
                stack.enter_context(self._module.device(self.handle))
            if self.has_values and self._torch.is_autocast_enabled(self._kind):
                stack.enter_context(self._torch.autocast(self._kind, enabled=False))
            if may_round:
                stack.enter_context(_full_products)
            yield

    def lasting(self) -> AbstractContextManager[Any]:
        # Autograd refuses the tensors that were made in inference mode.
        ordinary: AbstractContextManager[Any] = self._torch.inference_mode(False)
        return ordinary

    def dtypes(self) -> dict[str, Any]:
        return self._own_dtypes

    def from_numpy(self, array: Array) -> Any:
        # PyTorch does not know NumPy's bfloat16.
        plain = np.array(array, np.float32 if array.dtype.kind == "V" else None, order="C")
        return self._torch.from_numpy(plain).to(self.handle, self.dtype(array.dtype))

    def to_numpy(self, array: Any) -> Array:
        return np.array(as_array("a tensor", array.detach().cpu()))

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def contiguous(self, array: Any) -> Any:
        if array.is_contiguous() and not array.is_conj():
            return array
        return array.contiguous().resolve_conj()

    def put(self, array: Any, index: tuple[Any, ...], values: Any, add: bool = False) -> Any:
        if not add or any(each is not ... and (each.step or 1) < 0 for each in index):
            return super().put(array, index, values, add)
        # `+=` would also assign the part to itself, which autograd refuses on a view.
        self.part(array, *index).add_(values)
        return array

    def may_share_memory(self, first: Any, second: Any) -> bool:
        return bool(self._torch._C._is_alias_of(first, second))

    def fresh(self, result: Any, others: Iterable[Any]) -> Any:
        tensor, is_alias = self._torch.Tensor, self._torch._C._is_alias_of
        for other in others:
            if isinstance(other, tensor) and is_alias(result, other):
                return self.contiguous(result.clone())  # which autograd follows
        return self.contiguous(result)


class CuPy(opreg.Device):
    """Its handle is the device's number. CuPy makes every array on the current device."""

    library, kinds = "cupy", ("cuda", "rocm")

    def __init__(self, handle: Any) -> None:
        self._cupy = importlib.import_module("cupy")
        super().__init__(int(handle))
        self._own_dtypes = {name: as_dtype(name) for name in _DTYPES}

    @classmethod
    def namespace(cls) -> Any:
        return importlib.import_module("array_api_compat.cupy")

    @classmethod
    def handles(cls, kind: str) -> Iterable[Hashable]:
        runtime = importlib.import_module("cupy").cuda.runtime
        try:
            count, first = runtime.getDeviceCount(), runtime.getDevice()
        except RuntimeError:  # there is no driver, or no device
            return []
        return [(first + number) % count for number in range(count)]

    @staticmethod
    def handle_of(array: Any) -> Any:
        return array.device.id

    def _current(self) -> Any:
        return self._cupy.cuda.Device(self.handle)

    def name(self) -> str:
        return f"{'rocm' if self._cupy.cuda.runtime.is_hip else 'cuda'}:{self.handle}"

    def model(self) -> str:
        return str(self._cupy.cuda.runtime.getDeviceProperties(self.handle)["name"].decode())

    def wait(self, *arrays: Any) -> None:
        self._current().synchronize()

    def scope(self, is_transform: bool) -> AbstractContextManager[Any] | None:
        return None if self._cupy.cuda.runtime.getDevice() == self.handle else self._current()

    def dtypes(self) -> dict[str, Any]:
        return self._own_dtypes

    def has(self, dtype: Any) -> bool:
        return as_dtype(dtype).kind != "V"  # only CuPy's latest releases have bfloat16, in part

    def from_numpy(self, array: Array) -> Any:
        with self._current():
            return self._cupy.array(array, order="C")

    def to_numpy(self, array: Any) -> Array:
        return np.asarray(array.get())

    def new(self, shape: tuple[int, ...], dtype: Any, value: Any = None) -> Any:
        with self._current():
            return super().new(shape, dtype, value)

    def copy(self, array: Any) -> Any:
        with self._current():
            return array.copy()

    def contiguous(self, array: Any) -> Any:
        return array if array.flags.c_contiguous else self.copy(array)

    def may_share_memory(self, first: Any, second: Any) -> bool:
        return bool(self._cupy.may_share_memory(first, second))


class Jax(opreg.Device):
    """The handle of a traced array is None, as is that of one that is spread over several GPUs."""

    library, kinds = "jax", ("cuda", "rocm", "tpu", "cpu")
    is_mutable = False

    def __init__(self, handle: Any) -> None:
        self._jax = importlib.import_module("jax")
        self._hardware = handle or self._jax.devices()[0]
        super().__init__(handle)
        wide = {name: as_dtype(name) for name in _DTYPES}
        self._dtypes_by_x64 = {n: d for n, d in wide.items() if not _is_64_bit(n)}, wide

    @classmethod
    def namespace(cls) -> Any:
        return importlib.import_module("jax.numpy")

    @classmethod
    def handles(cls, kind: str) -> Iterable[Hashable]:
        try:
            return list(importlib.import_module("jax").local_devices(backend=kind))
        except RuntimeError:  # it has no such backend
            return []

    @staticmethod
    def handle_of(array: Any) -> Hashable:
        place: Any = getattr(array, "device", None)
        if hasattr(place, "device_set"):
            place = min(place.device_set, key=attrgetter("id"))
            return place if place.platform == "cpu" else None
        handle: Hashable = place
        return handle

    def name(self) -> str:
        kind = self._hardware.platform
        if kind == "gpu":
            kind = "rocm" if "rocm" in self._hardware.client.platform_version.lower() else "cuda"
        return str(kind) if self.handle is None else f"{kind}:{self.handle.id}"

    def model(self) -> str:
        return super().model() if self.location.kind == "cpu" else str(self._hardware.device_kind)

    def wait(self, *arrays: Any) -> None:
        self._jax.block_until_ready(arrays)

    @contextmanager
    def scope(self, is_transform: bool) -> Iterator[None]:
        # By default a float32 product is made in TF32 on a GPU, and in bfloat16 on a TPU.
        with ExitStack() as stack:
            if self.handle is not None:
                stack.enter_context(self._jax.default_device(self.handle))
            if not is_transform:
                stack.enter_context(self._jax.default_matmul_precision("highest"))
            yield

    def lasting(self) -> AbstractContextManager[Any]:
        untraced: AbstractContextManager[Any] = self._jax.ensure_compile_time_eval()
        return untraced

    def dtypes(self) -> dict[str, Any]:
        return self._dtypes_by_x64[bool(self._jax.config.jax_enable_x64)]

    def to_numpy(self, array: Any) -> Array:
        if isinstance(array, self._jax.core.Tracer):
            raise opreg.DTypeError("this call must read an input's values, but JAX is tracing it")
        return np.array(array)


def _is_64_bit(name: str) -> bool:
    return name in (*_DOUBLES, "int64", "uint64")


class Strict(opreg.Device):
    """Its devices are pretended, so that code for devices can be tested on any machine."""

    library, kinds = "array_api_strict", ("device1", "device2", "no_float64", "no_x64", "cpu")

    # Before NumPy 2.1, DLPack refuses a read-only array, such as a broadcast one.
    def to_numpy(self, array: Any) -> Array:
        return np.array(array._array)

    def contiguous(self, array: Any) -> Any:
        return array if array._array.flags.c_contiguous else self.from_numpy(array._array)

    def may_share_memory(self, first: Any, second: Any) -> bool:
        return np.may_share_memory(first._array, second._array)
