"""A reference's inputs and a kernel's tolerance, for both tuning and the conformance kit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opreg._declare.operator import Operator
from opreg._problem import Array

_ROUNDING_STEPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def tolerance(dtype: np.dtype[Any], roundings: int) -> float:
    """Return the error allowed, as a share of the largest output.

    The half-precision formats are summed in float32, so they are allowed just so many roundings.
    """
    if dtype.kind in "biu":
        return 0
    if dtype.name in _ROUNDING_STEPS:
        return roundings * _ROUNDING_STEPS[dtype.name]
    return 5e-5 if dtype.name in ("float32", "complex64") else 1e-12


def steps_allowed(operator: Operator) -> int:
    """Return how far an integer result may be from the reference's. It is 0 unless rounded."""
    return operator._guide.steps_allowed if operator._guide else 0


def in_double(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def widened(array: Array) -> Array:
    """Copy an array in double precision, unless it holds integers, which stay exact."""
    return array.copy() if array.dtype.kind in "biu" else in_double(array)


def reference_inputs(operator: Operator, arrays: Mapping[str, Array]) -> list[Array | None]:
    """Return the positional arguments of an operator's reference."""
    names = operator._argument_names(arrays)
    return [widened(arrays[name]) if name in arrays else None for name in names]
