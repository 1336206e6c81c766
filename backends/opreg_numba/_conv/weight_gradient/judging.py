"""Finds the taps whose gradient may be lost in the rounding of much larger terms.

A huge value in a corner of the data meets only some taps. But it is in all the transformed sums,
and cancels in the other taps only down to its rounding error. So each tap must be large enough,
for some filter and channel, beside the largest transformed sum. A NaN or an Inf fails that too.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.winograd.axes import gradient_strictness
from opreg_numba._conv.winograd.judging import HEADROOM, largest_lane
from opreg_numba._conv.winograd.plan import TiledPlan
from opreg_numba._conv.winograd.searching import Search
from opreg_numba._conv.winograd.spectra import Piece
from opreg_numba._jit.ir import Flag, Int, Pointer, Variable, Vector, loop
from opreg_numba._jit.records import Size, Table
from opreg_numba._target.types import Vectors


class Judge(NamedTuple):
    """What a task needs to judge a block of channels of one panel.

    Attributes:
        products: Where each product's sums start.
        factors: Holds, for each product, the least tap that a sum of 1 there allows.
        taps, channel_pitch: Where each tap lies, once the sums are transformed back.
    """

    width: Size
    products: Table
    factors: Table
    product_count: Size
    taps: Table
    tap_count: Size
    channel_pitch: Size


def judge_of(
    plan: TiledPlan, pieces: list[Piece], pitch: int, taps: NDArray[Any], channel_pitch: int
) -> Judge:
    """Describe sums that lie `pitch` apart, in the order of the pieces and their products."""
    weights: list[float] = []
    for piece in pieces:
        along = (np.abs(matrix).max(1) for matrix in piece.kernel_matrices(plan.tiles))
        weights.extend(functools.reduce(np.multiply.outer, along).ravel())
    count = len(weights)
    factors = np.zeros(2 * math.ceil(count / 2), plan.work.vectors.element.name)
    factors[:count] = np.multiply(weights, gradient_strictness(plan.work))
    products, bits = np.arange(count) * pitch, factors.view(np.int64)
    return Judge(plan.panels.width, products, bits, count, taps, len(taps), channel_pitch)


def is_doubtful(
    vectors: Vectors, judge: Judge, sums: Pointer, taps: Pointer, channels: Int, filters: Int
) -> Flag:
    lanes, zero = vectors.lanes, Vector.full(0, vectors)
    factors, needed = Pointer.at(judge.factors.address, vectors.element), Variable(zero)
    # The sums are read as two halves side by side, which overlap if their vectors are odd.
    count = channels * judge.width
    half = count // (2 * lanes) * lanes
    for product in loop(judge.product_count):
        start, peaks = sums + judge.products[product], [Variable(zero) for _ in range(2)]
        for first in loop(0, count - half, lanes):
            for peak, offset in zip(peaks, (first, first + half), strict=True):
                peak.value = peak.value.peak_with((start + offset).load(lanes))
        both = peaks[0].value.peak_with(peaks[1].value)
        needed.value = needed.value.peak_with(both * (factors + product).broadcast(lanes))
    # Sums so large that a tap could overflow make this a NaN, which nothing passes.
    least = largest_lane(needed.value)
    least = least.plus_product(least * HEADROOM, 0).shuffled([0] * lanes)
    doubt = Search()
    for tap in doubt.loop(judge.tap_count):
        proof = Search()
        for channel in proof.loop(channels):
            row = taps + (judge.taps[tap] + channel * judge.channel_pitch)
            for first in proof.loop(filters, lanes):
                proof.end_if((abs((row + first).load(lanes)) >= least).any())
        doubt.end_if(~proof.has_found)
    return doubt.has_found
