"""Estimates the FFT kernel's time."""

import dataclasses
import math

import opreg
from opreg.convolution import Geometry
from opreg.extend import estimated_seconds
from opreg_scipy._blocking import choose_blocking, least_nanoseconds, nanoseconds

# With fewer taps, one product of spectra per filter and channel already costs more than the sum.
_FEWEST_TAPS = 32
_FEWEST_PRODUCTS = 2**18  # fewer are summed before the interpreter has set up a transform
_UNCOUNTED = 1.2  # for the look at the operands, and the doubtful outputs that are summed again
_PARALLEL_SHARE = 0.4  # only the transforms themselves use threads


def _on_threads(problem: opreg.Problem, nanoseconds: float) -> float:
    return (
        nanoseconds
        / 1e9
        * _UNCOUNTED
        * (1 - _PARALLEL_SHARE + _PARALLEL_SHARE / problem.num_threads)
    )


def _may_pay(problem: opreg.Problem) -> bool:
    return (
        math.prod(problem.params.kernel) >= _FEWEST_TAPS
        and Geometry.of(problem).products >= _FEWEST_PRODUCTS
    )


def least_seconds(problem: opreg.Problem) -> float | None:
    return _on_threads(problem, least_nanoseconds(problem)) if _may_pay(problem) else None


def seconds(problem: opreg.Problem) -> float:
    return _on_threads(problem, nanoseconds(problem, choose_blocking(problem, 1)))


def speedup(problem: opreg.Problem) -> float:
    """Return the time of the direct sum, to which doubtful blocks are left, over the FFT's."""
    direct = _may_pay(problem) and estimated_seconds(
        dataclasses.replace(problem, accuracy="strict")
    )
    return direct / seconds(problem) if direct else 0
