"""Converts what callers pass into the aligned, contiguous arrays that kernels get."""

import sys
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from opreg._errors import DTypeError, ParamError, ShapeError, check_fits
from opreg._problem import MAX_AXES, Array, TensorSpec, as_dtype

ALIGNMENT = 64  # a cache line, and the widest vector


def _is_masked(value: Any) -> bool:
    masked = sys.modules.get("numpy.ma")  # not imported for this: then no such array exists
    if masked is None:
        return False
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        return any(map(_is_masked, value))
    return isinstance(value, masked.MaskedArray)


def _offers_only_dlpack(value: Any) -> bool:
    numpys_own = ("__array__", "__array_interface__", "__array_struct__")
    return hasattr(value, "__dlpack__") and not any(hasattr(value, name) for name in numpys_own)


def _read(value: Any) -> Array:
    """Like `numpy.asarray`, but also takes DLPack, and conjugated and bfloat16 PyTorch tensors."""
    if _offers_only_dlpack(value):
        return np.from_dlpack(value)
    torch = sys.modules.get("torch")  # not imported for this: then no tensor exists
    tensor_type: Any = getattr(torch, "Tensor", ())
    if not isinstance(value, tensor_type):
        return np.asarray(value)
    tensor = value.resolve_conj().resolve_neg()
    if str(tensor.dtype) == "torch.bfloat16":
        return np.asarray(tensor.float()).astype(as_dtype("bfloat16"))
    return np.asarray(tensor)


def as_array(name: str, value: Any) -> Array:
    """View any array-like as an ndarray."""
    if type(value) is np.ndarray:
        return value
    try:
        array = _read(value)
    except ValueError as error:
        raise ShapeError(f"{name} is not a rectangular array: {error}") from None
    except (TypeError, RuntimeError, BufferError) as error:
        raise DTypeError(f"{name} cannot be read as an array: {error}") from None
    if _is_masked(value):
        raise DTypeError(
            f"{name} is a masked array, whose mask would be lost; pass {name}.filled()"
        )
    return array


def _is_shape(value: Any) -> bool:
    if isinstance(value, range):
        return True
    if isinstance(value, list) and any(isinstance(item, float | np.inexact) for item in value):
        return False  # a list of reals, such as a bias, can only be data
    return isinstance(value, tuple | list) and not any(map(np.iterable, value[: MAX_AXES + 1]))


def is_description(value: Any) -> bool:
    """Say whether a value is a shape or a `TensorSpec`, and not data."""
    return isinstance(value, TensorSpec) or _is_shape(value)


def as_spec(name: str, value: Any) -> TensorSpec:
    """Describe an array, or take a shape or a `TensorSpec` as it is."""
    if isinstance(value, TensorSpec):
        return value
    if _is_shape(value):
        return TensorSpec(value)
    if not isinstance(getattr(value, "dtype", None), np.dtype) or _is_masked(value):
        value = as_array(name, value)
    return TensorSpec(value.shape, value.dtype)


def aligned_bytes(count: int) -> Array:
    """Allocate memory that starts at a multiple of `ALIGNMENT`, which is 64 bytes."""
    check_fits(count + ALIGNMENT)
    memory = np.empty(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]


def c_strides(spec: TensorSpec) -> tuple[int, ...]:
    """Return the strides of a fresh array."""
    strides, step = [], spec.dtype.itemsize
    for size in reversed(spec.shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def conform(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return the array aligned, C-contiguous and of this dtype, copying it only if need be."""
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        array = np.require(array, dtype, ("C", "A"))
    # NumPy calls an array contiguous whatever the strides of its unit axes; reshaping resets them.
    return array.reshape(-1).reshape(array.shape)


def targets_of(out: Any, accumulate: Any, outputs: TensorSpec) -> list[Any]:
    """Return what an `out=` holds for each output, in any library."""
    if not isinstance(accumulate, int | np.bool_):
        raise ParamError(f"accumulate must be True or False, got {type(accumulate).__name__}")
    if out is None:
        raise ParamError("accumulate=True needs out=, the array to add the result to")
    if not isinstance(outputs, tuple):
        return [out]
    if not isinstance(out, tuple | list) or len(out) != len(outputs):
        raise ParamError(f"out must be a tuple of {len(outputs)} arrays, one for each output")
    return [*out]


def check_target(found: Any, output: TensorSpec) -> None:
    if found.shape != output.shape:
        raise ShapeError(f"out has shape {found.shape}, but the result has shape {output.shape}")
    if found.dtype != output.dtype and as_dtype(found.dtype) != output.dtype:
        raise DTypeError(f"out has dtype {found.dtype}, but the result has dtype {output.dtype}")


def checked_out(out: Any, accumulate: Any, outputs: TensorSpec) -> list[Array]:
    """Return the plain arrays of an `out=`, or refuse one that cannot take the result."""
    if type(outputs) is TensorSpec and type(accumulate) is bool and out is not None:
        return [_checked_target(out, outputs)]
    specs = outputs if isinstance(outputs, tuple) else (outputs,)
    targets = list(map(_checked_target, targets_of(out, accumulate, outputs), specs))
    if any(np.shares_memory(*pair) for pair in combinations(targets, 2)):
        raise ParamError("the arrays of out share memory")
    return targets


def _checked_target(out: Any, output: TensorSpec) -> Array:
    if not isinstance(out, np.ndarray) or _is_masked(out):
        is_foreign = hasattr(out, "device") and not isinstance(out, np.ndarray | np.generic)
        where = f" on {out.device}, for a call on the cpu" if is_foreign else ""
        raise DTypeError(f"out must be a plain NumPy array, got {type(out).__name__}{where}")
    check_target(out, output)
    if not out.flags.writeable:
        raise ParamError("out is read-only")
    if out.size and any(n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True)):
        raise ParamError("out is a broadcast view, whose elements share memory")
    return np.asarray(out)


def boxes(sizes: Sequence[int], steps: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Cover an index space with boxes, one by one. The last on each axis may be short."""
    if not sizes:
        yield ()
        return
    for start in range(0, sizes[0], steps[0]):
        for rest in boxes(sizes[1:], steps[1:]):
            yield (slice(start, min(start + steps[0], sizes[0])), *rest)
