"""The names of the dtypes that operators take, and the check of an input against them."""

from typing import Any

from opreg import DTypeError, TensorSpec
from opreg.extend import as_dtype, dtype_name

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))


def named_dtype(value: Any) -> str:
    """A dtype or its name."""
    return value if isinstance(value, str) else dtype_name(as_dtype(value))


def require_dtype(spec: TensorSpec, dtypes: tuple[str, ...], name: str = "data") -> None:
    if spec.dtype is not None and dtype_name(spec.dtype) not in dtypes:
        raise DTypeError(f"{name} has dtype {spec.dtype}, but must be one of {', '.join(dtypes)}")
