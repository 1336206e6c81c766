"""Turns a constant of 16-bit floats into float32, for the code that takes nothing narrower."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._jit.ir import Int, Pointer, overlapping
from opreg_numba._jit.records import Source
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime.job import Job
from opreg_numba._target.cpu import host
from opreg_numba._target.types import Vectors

_FEWEST_TO_COMPILE = 2**15  # NumPy takes ten times as long for each float16


class _Arrays(NamedTuple):
    target: Pointer
    source: Source


@Routine.light
def _widen(vectors: Vectors, count: Int, arrays: _Arrays, _: Pointer, __: Int) -> None:
    for at in overlapping(count, vectors.lanes):
        (arrays.target + at).store((arrays.source + at).load(vectors.lanes))


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array of floats in C order, and in float32 if it has 16 bits."""
    array = np.ascontiguousarray(array)
    if array.itemsize > 2:
        return array
    if array.size < _FEWEST_TO_COMPILE or array.dtype != np.float16:
        return array.astype(np.float32)
    wide = np.empty(array.shape, np.float32)
    Job(_widen.compile(Vectors.computing(host(), array.dtype)), array.size).run(wide, array)
    return wide
