"""Finds the calls that need exact sums, from a sample of their operands.

- A masked weight, in which some tap is zero in every filter. Rounding errors would let the data
  there change the results.
- Coarse operands, such as whole numbers or an impulse, whose direct sums may well be exact.
"""

import math
from typing import Any

import numpy as np

from opreg_scipy._blocks import Array, cover

_SAMPLES = 64  # of each filter, and of each plane of the data
_PLANE_BYTES = 128 * _SAMPLES  # for the samples of one of each, and what is worked out from them
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples fall in step with no pattern
_FRACTIONS = np.arange(1, _SAMPLES + 1) * _GOLDEN_RATIO % 1
_FEW_STEPS = 16  # a filter that adds up to no more is exact on much ordinary data too
_SLACK_BITS = 3  # most values are well under the largest
_RARE_BITS = 6  # few ordinary numbers end in this many zero bits
_MOST_IMPULSES = 16  # in the average window; with more, hardly any window has just one


def lowest_bits(values: Array) -> Array:
    """Return the largest power of two of which each value is a multiple, or Inf for a zero."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    digits = (fractions * 2.0**53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp(digits & -digits, exponents - 53))


def sample_of(array: Array) -> Array:
    """Return real numbers from each `array[i, j]`, as (i, j, sample)."""
    size = math.prod(array.shape[2:])
    places = np.arange(size) if size <= _SAMPLES else (_FRACTIONS * size).astype(np.int64)
    index: tuple[Any, ...] = (..., *np.unravel_index(places, array.shape[2:]))
    sample = array[index]
    return np.concatenate([sample.real, sample.imag], 2) if array.dtype.kind == "c" else sample


def _has_short_planes(sample: Array, bits: float) -> bool:
    """Say whether many nonzero values of some plane have at most this many significant bits."""
    digits = np.frexp(sample)[0] * 2.0 ** math.floor(bits)
    is_nonzero = sample != 0
    is_short = is_nonzero & (digits == np.rint(digits))
    return bool((4 * is_short.sum(2) > is_nonzero.sum(2)).any())


def _bits_on_grid(sample: Array) -> float:
    """Return the fewest bits that a plane's values take as whole steps of a grid."""
    steps = np.abs(sample).max(2) / lowest_bits(sample).min(2)
    return math.log2(steps.min(initial=np.inf, where=steps > 0))


def _extremes(planes: Array) -> Array:
    parts = (planes.real, planes.imag) if planes.dtype.kind == "c" else (planes,)
    axes = tuple(range(2, planes.ndim))
    return np.stack([end(part, axes) for part in parts for end in (np.min, np.max)], 2)


def needs_exact_sums(image: Array, weight: Array, budget: float) -> bool:
    """Look at (batch, groups, channels, *image) and (groups, filters, channels, *taps).

    The samples take at most `budget` bytes at a time.
    """
    if not image.size or not (weight.all() or weight.any(1).all()):
        return True
    planes = max(int(budget // _PLANE_BYTES), 1)
    channels, filters = min(image.shape[2], planes), min(weight.shape[1], planes)
    groups = min(len(weight), planes // max(channels, filters))
    part = (planes // (groups * channels), groups, channels, filters)
    boxes = cover((*image.shape[:3], weight.shape[1]), part)
    return any(_are_coarse(image[box[:3]], weight[box[1], box[3]]) for box in boxes)


def _are_coarse(image: Array, weight: Array) -> bool:
    taps, depth = sample_of(weight), math.prod(weight.shape[2:])
    magnitudes, grids = np.abs(taps, dtype=np.float64), lowest_bits(taps).min(2)
    total = (magnitudes.sum(2) / grids).min() * depth / taps.shape[2]
    if not total > _FEW_STEPS:
        return True
    # The bits that the data may have, for a whole window's sum or for one product to be exact.
    digits = int(np.finfo(image.dtype).nmant) + 1
    for_sum = digits + _SLACK_BITS - math.log2(total)
    for_product = digits + 1 - math.log2((magnitudes.max(2) / grids).min())
    planes, most = image.reshape(len(image), -1, *image.shape[3:]), digits - _RARE_BITS
    sample = sample_of(planes)
    if for_sum >= 1 and _has_short_planes(sample, min(for_sum, most)):
        return True
    if for_product >= 1 and _bits_on_grid(sample) <= min(for_product, most):
        return True  # a window at the border has only a few terms
    # A sample may miss the few values of a sparse plane, but its extremes are among them.
    is_sparse = np.count_nonzero(sample, 2) <= 1 + sample.shape[2] // 8
    if not is_sparse.any() or not (nonzero := np.count_nonzero(planes)):
        return False
    has_impulses = nonzero / planes.size * depth <= _MOST_IMPULSES
    bits = max(for_product, 1) if has_impulses else min(for_product, most)
    return bits >= 1 and _has_short_planes(_extremes(planes) * is_sparse[..., None], bits)
