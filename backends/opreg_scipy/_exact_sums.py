"""Correlates blocks by FFT with no error from the transforms.

If both operands lie on grids of a power of two, so do the sums. A transform whose error is under
half a step then gives them exactly, once it is rounded to that grid.

Finer operands are cut into limbs that are so coarse: 5.75 is 5 + 3/4 in limbs of two bits. Each
pair of limbs has exact sums, which are added up in double precision. The data's cuts lie at fixed
powers of two, so a result depends on nothing but its own nonzero terms.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from propcache import cached_property

from opreg.exactness import lowest_bits
from opreg.extend import Array
from opreg_scipy._blocks import Box, dots
from opreg_scipy._local_sums import Means, direct_sums
from opreg_scipy._spectra import BlockShape, Spectra, roundings

_SPOT_CHECK = 251  # every so many values are tested first, which mostly spares the rest
_SAMPLES = 64  # about so many of each of the first filters tell how fine a weight is
_USUAL_LIMB_BITS = 16
_USUAL_RANGE_BITS = 16  # from the largest of many ordinary numbers to the smallest


def _reals(array: Array) -> Array:
    """View a complex array as its parts."""
    return array.view(array.real.dtype)


def _scaled(values: Array, exponent: int, out: Array | None = None) -> Array:
    """Multiply by a power of two, which may be beyond the dtype's own range."""
    is_normal = abs(exponent) < -np.finfo(values.dtype).minexp
    scale, by = (np.multiply, 2.0**exponent) if is_normal else (np.ldexp, exponent)
    scaled: Array = scale(values, by, out=out)
    return scaled


def _limbs(array: Array, bits: int, origin: int) -> Iterator[tuple[int, Array]]:
    """Yield each limb's exponent and whole numbers, from the top. One cut is at `origin`."""
    wide = np.result_type(array.dtype, np.float64)
    rest = _reals(array.astype(wide, order="C"))
    while peak := max(rest.max(), -rest.min()):
        exponent = (math.frexp(peak)[1] - 1 - origin) // bits * bits + origin
        limb = _scaled(rest, -exponent)
        np.trunc(limb, out=limb)
        rest -= _scaled(limb, exponent)
        yield exponent, limb.view(wide)


def _extent(values: Array) -> tuple[int, int]:
    """Return the exponent of the grid that real values lie on, and their bits on it."""
    lowest = math.frexp(lowest_bits(values).min())[1] - 1
    return lowest, max(math.frexp(np.abs(values).max())[1] - lowest, 1)


def _norms(planes: Array) -> Array:
    rows = planes.reshape(*planes.shape[:3], -1)
    return np.asarray(np.sqrt(dots(rows, rows), dtype=np.float64))


def _is_kept_by(rounder: float, values: Array) -> bool:
    rounded = values + rounder
    rounded -= rounder
    return np.array_equal(rounded, values)


def _growth(weight: Array, limbs: int) -> float:
    """Return how many times a plain transform's work one limb of the data takes."""
    return 64 / int(np.finfo(weight.dtype).bits) * (1 + limbs) / 2


def memory_growth(weight: Array) -> int:
    """Estimate how many times a plain transform's memory the limbs of a weight will take."""
    some = weight[:4, :4]
    sample = some.flat[:: math.prod(some.shape[2:]) // _SAMPLES | 1]
    limbs = math.ceil(_extent(_reals(sample))[1] / _USUAL_LIMB_BITS)
    return 2 * math.ceil(_growth(weight, min(limbs, 8)))


class ExactSums:
    """Correlates blocks with a weight (groups, filters, channels, *taps), during one call."""

    def __init__(self, weight: Array, shape: BlockShape, means: Means) -> None:
        self._weight, self._shape, self._means = np.ascontiguousarray(weight), shape, means
        self._is_finite = bool(np.isfinite(weight).all())
        self._spectra: dict[np.dtype[Any], Spectra] = {}
        self._origin, bits = _extent(_reals(self._weight))
        # Two limbs may have this many bits, if their error is to stay under a quarter.
        norms = math.sqrt(math.prod(shape.lengths) * math.prod(weight.shape[3:])) * weight.shape[2]
        norms *= 2 if weight.dtype.kind == "c" else 1
        both = int(51 - math.log2(norms * roundings(shape, weight.shape[2]) / 2)) - 1
        self._limb_count = math.ceil(bits / (both // 2))
        self._weight_bits = math.ceil(bits / self._limb_count)
        self._data_bits = both - self._weight_bits
        # This choice must not depend on the data, of which a mask hides some.
        data_limbs = (np.finfo(weight.dtype).nmant + _USUAL_RANGE_BITS) / self._data_bits
        growth = _growth(weight, self._limb_count)
        work = growth * (data_limbs + 1 if self._limb_count > 1 else 1.5)
        self._has_room = growth + 1 <= means.room
        self._takes_limbs = self._has_room and work < means.speedup

    def of(self, blocks: Array, wanted: list[Box]) -> Array:
        """Return (blocks, groups, filters, *pixels)."""
        if (
            self._is_finite
            and self._limb_count == 1
            and (sums := self._rounded(blocks)) is not None
        ):
            return sums
        if self._is_finite and self._takes_limbs and np.isfinite(blocks).all():
            return self._by_limbs(blocks)
        return direct_sums(blocks, self._weight, self._shape, self._means)

    @cached_property
    def _whole_weight(self) -> tuple[Array, Array]:
        """The weight in steps of its grid, and its norms."""
        whole = _scaled(_reals(self._weight), -self._origin)
        return whole.view(self._weight.dtype), _norms(whole)

    def _rounded(self, blocks: Array) -> Array | None:
        """Return the sums by one transform, if the data is coarse enough for that."""
        weight, weight_norms = self._whole_weight
        largest_sum = dots(_norms(_reals(blocks))[:, :, None], weight_norms).max()
        own = np.finfo(blocks.dtype)
        # Outside this range, the squares in the norms may have underflowed or overflowed.
        if not own.tiny**0.25 < largest_sum < own.max**0.5:
            return None
        wide = np.result_type(blocks.dtype, np.float64) if self._has_room else blocks.dtype
        for dtype in dict.fromkeys([blocks.dtype, wide]):
            limits = np.finfo(dtype)
            step = largest_sum * limits.eps * roundings(self._shape, weight.shape[2])
            if not self._takes_limbs:  # other data gets direct sums, which must give the same
                step = max(step, largest_sum * own.eps)
            # Adding this and taking it off again rounds to a grid of at least that step.
            rounder = math.ldexp(1.5, math.frexp(step)[1] + limits.nmant)
            if _is_kept_by(rounder, _reals(blocks).ravel()[::_SPOT_CHECK].astype(limits.dtype)):
                converted = blocks.astype(dtype, copy=False)
                if _is_kept_by(rounder, _reals(converted)):
                    return self._sums_rounded_by(rounder, converted).astype(
                        blocks.dtype, copy=False
                    )
        return None

    def _sums_rounded_by(self, rounder: float, blocks: Array) -> Array:
        if (spectra := self._spectra.get(blocks.dtype)) is None:
            weight = self._whole_weight[0].astype(blocks.dtype)
            spectra = self._spectra[blocks.dtype] = Spectra(
                weight, self._shape, self._means.threads
            )
        samples = np.ascontiguousarray(spectra.correlate(blocks))
        parts = _reals(samples)
        parts += rounder
        parts -= rounder
        if self._origin:
            _scaled(parts, self._origin, parts)
        return spectra.kept(samples)

    @cached_property
    def _weight_limbs(self) -> tuple[list[int], Spectra]:
        """Their exponents, and their spectra, with each limb as a further set of filters."""
        cut = list(_limbs(self._weight, self._weight_bits, self._origin))
        exponents, limbs = zip(*cut or [(0, self._weight)], strict=True)
        return list(exponents), Spectra(np.concatenate(limbs, 1), self._shape, self._means.threads)

    def _by_limbs(self, blocks: Array) -> Array:
        (exponents, spectra), bits = self._weight_limbs, self._data_bits
        shape = (len(blocks), *self._weight.shape[:2], *self._shape.pixels)
        total = np.zeros(shape, spectra.dtype)
        # With this origin, whole numbers and their halves, quarters and so on are one limb.
        for exponent, limb in _limbs(blocks, bits, -(bits // 4)):
            by_limb = np.split(spectra.kept(spectra.correlate(limb)), len(exponents), 2)
            for other, values in zip(exponents, by_limb, strict=True):
                sums = _reals(np.rint(values, order="C"))
                total += _scaled(sums, exponent + other, sums).view(total.dtype)
        return total.astype(blocks.dtype, copy=False)
