"""Estimates a filter's time, without importing Numba."""

import math

import numpy as np

from opreg import Problem
from opreg_numba._target.cpu import Cpu

# For each vector of outputs. A tap takes longer if its sum must keep SciPy's order.
_CYCLES_PER_TAP, _CYCLES_PER_ORDERED_TAP, _CYCLES_TO_MOVE = 0.6, 1.5, 8


def cycles_and_threads(problem: Problem, cpu: Cpu) -> tuple[float, int]:
    """Return the cycles of all the sums, and the number of threads that they repay."""
    params = problem.params
    taps = sum(params.kernel) if params.passes else math.prod(params.kernel)
    taps = taps if "weights" in problem.inputs else 2  # a running sum
    per_tap = _CYCLES_PER_TAP if params.freedom == "reorder" else _CYCLES_PER_ORDERED_TAP
    vectors = math.prod(problem.output.shape) * np.dtype(params.sums).itemsize / cpu.vector_bytes
    cycles = vectors * (taps * per_tap + _CYCLES_TO_MOVE)
    return cycles, problem.num_threads if cycles > cpu.costs.hand_off else 1


def seconds(problem: Problem, cpu: Cpu) -> float:
    cycles, threads = cycles_and_threads(problem, cpu)
    return cycles / threads / cpu.hertz
