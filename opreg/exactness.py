"""For the author of a transform, such as Winograd's or an FFT: the calls that it must not round.

Two rules hold under default settings. Exact stays exact: where a direct sum is exact in any order,
as with whole numbers or sixteenths, so is the result. And a mask is a mask: a tap that is zero in
every filter has no influence at all. To keep both, leave such calls to direct sums:

    if needs_exact_sums(geometry.grouped_weight(weight), geometry.grouped(data)): ...

Every weight here is viewed as (groups, filters, channels, *taps). Its values lie on a grid of some
power of two: 1.5, -2 and 0.25 lie on a grid of 0.25, and the largest is 8 steps, or 4 bits, of it.
"""

import math
from typing import Any

import numpy as np

from opreg._problem import Array
from opreg._util.arrays import boxes

__all__ = [
    "DEAD_FILTER",
    "coarse_bits",
    "is_coarse",
    "is_masked",
    "lowest_bits",
    "needs_exact_sums",
]

# A trained filter whose weights are all below this has all but underflowed, even in float16. It may
# have few bits, but is not counted as coarse.
DEAD_FILTER = 2.0**-14

_FIRST_LOOK = 16  # weights of each filter, which are enough to tell a trained one
_SPARE_BITS = 4  # no trained weight has so many to spare in all its filters
_SAMPLES = 64  # of each filter, and of each plane of the data
_PLANE_BYTES = 128 * _SAMPLES  # for the samples of one of each, and what is worked out from them
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples fall in step with no pattern
_FRACTIONS = np.arange(1, _SAMPLES + 1) * _GOLDEN_RATIO % 1
_FEW_STEPS = 16  # a filter that adds up to no more is exact on much ordinary data too
_SLACK_BITS = 3  # most values are well under the largest
_RARE_BITS = 6  # few ordinary numbers end in this many zero bits
_MOST_IMPULSES = 16  # in the average window; with more, hardly any window has just one


def _digits(dtype: np.dtype[Any]) -> int:
    if issubclass(dtype.type, np.inexact):
        return int(np.finfo(dtype).nmant) + 1
    import ml_dtypes

    return int(ml_dtypes.finfo(dtype).nmant) + 1  # type: ignore[no-untyped-call]


def coarse_bits(dtype: Any) -> int:
    """Return the most bits that a coarse filter has on its grid: half of the dtype's digits."""
    return _digits(np.dtype(dtype)) // 2


def is_masked(weight: Array) -> bool:
    """Say whether some tap of some channel is zero in every filter of its group."""
    return not (weight.all() or weight.any(1).all())


def is_coarse(weight: Array) -> bool:
    """Say whether some filter has only `coarse_bits`, or all have bits to spare.

    Such a weight's sums are often exact, so it should be neither transformed nor scaled. This is
    the test for when the data is not known. Of a trained weight, it reads only each filter's start.
    """
    if weight.dtype.kind in "biu" or not weight.size:
        return True
    digits, taps = _digits(weight.dtype), weight.shape[3:]
    start: Any = slice(-(-_FIRST_LOOK // math.prod(taps))), *[slice(_FIRST_LOOK)] * len(taps)
    for part in (weight[(..., *start)], weight):
        values = np.array(part, np.promote_types(weight.dtype, np.float32), order="C")
        filters = values.view(values.real.dtype).reshape(*weight.shape[:2], -1)
        peaks = np.abs(filters).max(2, keepdims=True)
        exponents = np.frexp(peaks)[1]
        have_spare = _are_whole(np.ldexp(filters, digits - _SPARE_BITS - exponents))
        if not have_spare.any():
            return False
        are_short = _are_whole(np.ldexp(filters, coarse_bits(weight.dtype) - exponents))
        if part is weight:
            are_short &= peaks >= DEAD_FILTER
        if not (have_spare.all() or are_short.any()):
            return False
    return True


def _are_whole(filters: Array) -> Array:
    return np.asarray((filters == np.rint(filters)).all(2, keepdims=True))


def lowest_bits(values: Array) -> Array:
    """Return the largest power of two of which each value is a multiple, or Inf for a zero."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    digits = (fractions * 2.0**53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp(digits & -digits, exponents - 53))


def _sample_of(array: Array) -> Array:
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


def needs_exact_sums(weight: Array, image: Array, budget: float = 2**22) -> bool:
    """Say whether the weight is masked, or its direct sums with this image may be exact.

    The image is (batch, groups, channels, *spatial), of the weight's dtype. It may be the coarse
    one, as an impulse is. Both are only sampled, in `budget` bytes at a time.
    """
    if not (image.size and weight.size) or is_masked(weight):
        return True
    planes = max(int(budget // _PLANE_BYTES), 1)
    channels, filters = min(image.shape[2], planes), min(weight.shape[1], planes)
    groups = min(len(weight), planes // max(channels, filters))
    part = (planes // (groups * channels), groups, channels, filters)
    pieces = boxes((*image.shape[:3], weight.shape[1]), part)
    return any(_may_be_exact(image[box[:3]], weight[box[1], box[3]]) for box in pieces)


def _may_be_exact(image: Array, weight: Array) -> bool:
    taps, depth = _sample_of(weight), math.prod(weight.shape[2:])
    magnitudes, grids = np.abs(taps, dtype=np.float64), lowest_bits(taps).min(2)
    total = (magnitudes.sum(2) / grids).min() * depth / taps.shape[2]
    if not total > _FEW_STEPS:
        return True
    # The bits that the data may have, for a whole window's sum or for one product to be exact.
    digits = _digits(image.dtype)
    for_sum = digits + _SLACK_BITS - math.log2(total)
    for_product = digits + 1 - math.log2((magnitudes.max(2) / grids).min())
    planes, most = image.reshape(len(image), -1, *image.shape[3:]), digits - _RARE_BITS
    sample = _sample_of(planes)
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
