"""Turns a run of 16-bit floats into float32, for the code that takes nothing narrower."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._jit.ir import Int, Pointer, call, loop
from opreg_numba._jit.records import Code, Size, Source
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime.job import Job
from opreg_numba._target.cpu import host
from opreg_numba._target.types import Vectors

_UNROLL = 4
_FEWEST_TO_COMPILE = 2**15  # NumPy takes ten times as long for each float16


@Routine.light
def widen(vectors: Vectors, target: Pointer, source: Source, count: Int) -> None:
    """Convert a whole number of vectors."""
    done, lanes = Int.of(0), vectors.lanes
    for step in (_UNROLL * lanes, lanes):
        stop = count - count % step
        for first in loop(done, stop, step):
            for at in range(0, step, lanes):
                (target + first + at).store((source + first + at).load(lanes))
        done = stop


class _Run(NamedTuple):
    widen: Code
    length: Size


class _Arrays(NamedTuple):
    target: Size
    source: Size


@Routine.light
def _widening_task(_: None, run: _Run, arrays: _Arrays, __: Int, ___: Int) -> None:
    call(run.widen, arrays.target, arrays.source, run.length)


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array of floats in C order, and in float32 if it has 16 bits."""
    array = np.ascontiguousarray(array)
    if array.itemsize > 2:
        return array
    if array.size < _FEWEST_TO_COMPILE or array.dtype != np.float16:
        return array.astype(np.float32)
    vectors, wide = Vectors.computing(host(), array.dtype), np.empty(array.shape, np.float32)
    whole = array.size - array.size % vectors.lanes
    Job(_widening_task.compile(), _Run(widen.compile(vectors), whole)).run(wide, array)
    wide.reshape(-1)[whole:] = array.reshape(-1)[whole:]
    return wide
