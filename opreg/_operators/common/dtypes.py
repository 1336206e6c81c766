"""The dtypes that operators take, and those of a layer's output and of its sums."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opreg import DTypeError, Problem, TensorSpec
from opreg.extend import as_dtype, dtype_name

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
_INEXACT = (*FLOATS, "complex64", "complex128")


def named_dtype(value: Any) -> str:
    """A dtype or its name."""
    return value if isinstance(value, str) else dtype_name(as_dtype(value))


def require_dtype(spec: TensorSpec, dtypes: tuple[str, ...], name: str = "data") -> None:
    if spec.dtype is not None and dtype_name(spec.dtype) not in dtypes:
        raise DTypeError(f"{name} has dtype {spec.dtype}, but must be one of {', '.join(dtypes)}")


def is_narrow(problem: Problem) -> bool:
    """Say whether the output is a 16-bit float, whose sums are made in float32."""
    return dtype_name(problem.output.dtype) in ("float16", "bfloat16")


def sum_dtype(problem: Problem) -> np.dtype[Any]:
    return np.dtype(np.float32 if is_narrow(problem) else problem.output.dtype)


def output_dtype(inputs: Mapping[str, TensorSpec]) -> np.dtype[Any] | None:
    """Return `numpy.result_type` of the known dtypes, or int64 if all are integer or bool."""
    known = {name: spec.dtype for name, spec in inputs.items() if spec.dtype is not None}
    for name, dtype in known.items():
        if dtype.kind not in "biu" and dtype_name(dtype) not in _INEXACT:
            raise DTypeError(
                f"{name} has dtype {dtype}, but must be bool, an integer, {', '.join(_INEXACT)}"
            )
    if not known:
        return None
    if all(dtype.kind in "biu" for dtype in known.values()):
        return np.dtype(np.int64)
    try:
        result: np.dtype[Any] = np.result_type(*known.values())
    except TypeError:
        listed = ", ".join(f"{name} {dtype}" for name, dtype in known.items())
        raise DTypeError(f"NumPy has no common dtype for {listed}; cast them to one") from None
    return result


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.finfo(dtype).dtype) if dtype.kind == "c" else dtype
