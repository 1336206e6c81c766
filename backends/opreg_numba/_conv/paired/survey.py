"""Looks through a packed weight once, for all that the paired tile must know of it."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg.exactness import DEAD_FILTER, coarse_bits
from opreg_numba._conv.paired.plan import CHUNK
from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, loop
from opreg_numba._jit.records import Size, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime.job import Job
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Vectors

FRACTION = 2**23 - 1  # those bits of a float32
# A filter's error follows the typical filter's norm, so one that is further from it is not paired.
_SPREAD = 32
_LARGEST_NORM = 2.0**30
# A row's error is a few roundings of its norm times a filter's. Its terms must reach this share.
_LEAST_SHARE = 2.0**-6


class Header(IntEnum):
    """A survey starts with these. Then come each term's mean magnitude and each filter's pairs."""

    SQUARED_NORM = 0  # of the typical filter, which the rows are scaled to
    LEAST_TERMS = 1  # the square of what a row's terms must add up to, over its squared norm
    LONG_BITS = 2  # a row with none of these bits is neither scaled nor paired: it could be exact
    SIZE = 16


class _Found(NamedTuple):
    """For each filter: the signed sum of its pairs, and what tells whether it may be paired."""

    pairs: Any
    squares: Any
    peak: Any
    grid: Any
    bits: Any


class _Shape(NamedTuple):
    panels: Size
    width: Size
    depth: Size


class _Operands(NamedTuple):
    found: Pointer
    magnitudes: Pointer
    weight: Weights


@Routine.light
def _look(vectors: Vectors, shape: _Shape, arrays: _Operands, _: Pointer, task: Int) -> None:
    lanes, zero = vectors.lanes, Vector.full(0, vectors)
    for panel in loop(shape.panels):
        for lane in loop(0, shape.width, lanes):
            start = arrays.weight + (panel * shape.width * shape.depth + lane)
            found = _Found(*map(Variable, (zero, zero, zero, zero.bits() - 1, zero.bits())))
            for k in loop(0, shape.depth, CHUNK // 2):
                values = [(start + (k + n) * shape.width).load(lanes) for n in range(CHUNK // 2)]
                # Every other pair is subtracted. The last one is, so the sign comes out reversed.
                found.pairs.value = (-found.pairs.value).plus_product(values[0], values[1])
                for n, value in enumerate(values):
                    _see(found, abs(value), arrays.magnitudes + (k + n) * lanes)
            found.grid.value += 1
            for index, total in enumerate(found):
                row = arrays.found + (index * shape.panels + panel) * shape.width
                (row + lane).store(total.value.viewed(vectors.element))


def _see(found: _Found, magnitude: Vector, total: Pointer) -> None:
    bits = magnitude.bits()
    total.store(total.load(magnitude.lanes) + magnitude)
    found.squares.value = found.squares.value.plus_product(magnitude, magnitude)
    found.peak.value = found.peak.value.at_least(magnitude)
    found.bits.value |= bits
    lowest = magnitude - (bits & (bits - 1)).viewed(magnitude.element)
    found.grid.value = found.grid.value.intrinsic("umin", lowest.bits() - 1)  # which skips zeros


@np.errstate(all="ignore")
def survey_of(
    vectors: Vectors, weight: NDArray[Any], filters: int, width: int, depth: int
) -> NDArray[np.float32]:
    """Return the survey of these panels. A panel that needs direct sums has NaN for its pairs."""
    panels = ceil_div(filters, width)
    totals = np.empty((len(_Found._fields), panels * width), np.float32)
    magnitudes = np.zeros((depth, vectors.lanes), np.float32)
    Job(_look.compile(vectors), _Shape(panels, width, depth)).run(totals, magnitudes, weight)
    found, means = _Found(*totals[:, :filters]), magnitudes.sum(axis=1) / filters
    norms = np.sqrt(found.squares)
    typical = np.sort(norms)[filters // 2]
    is_fine = found.peak > found.grid * 2.0 ** coarse_bits("float32")
    # Direct sums read the scaled rows too. With a huge filter those could overflow, and one that
    # only copies would show what underflows.
    bears_scaling = np.isfinite(norms) & (is_fine | (found.peak < DEAD_FILTER))
    is_usable = 1 / _LARGEST_NORM < typical < _LARGEST_NORM and bears_scaling.all()
    is_usable &= means.all()  # and has no mask
    is_paired = is_usable & is_fine & (norms > typical / _SPREAD) & (norms < typical * _SPREAD)
    pairs = totals[0].reshape(panels, width)
    pairs[np.flatnonzero(~is_paired) // width] = np.nan
    survey = np.concatenate([np.zeros(Header.SIZE, np.float32), means, pairs.ravel()])
    strongest = norms.max(initial=typical, where=is_paired)
    survey[Header.SQUARED_NORM] = typical**2
    survey[Header.LEAST_TERMS] = (strongest**2 / typical * _LEAST_SHARE) ** 2
    bits = found.bits.view(np.int32) | FRACTION + 1
    unused = int((bits & -bits).max(initial=1, where=is_paired)).bit_length() - 1
    survey.view(np.int32)[Header.LONG_BITS] = FRACTION >> unused + 2 if is_usable else 0
    return survey
