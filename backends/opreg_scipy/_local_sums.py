"""Keeps the FFT's error local: small beside each output's own scale, its sum of abs(x w).

One sample of 1e20 leaves an error near 1e13 in every output of its block. So an output is accepted
only if a lower bound on its scale covers the block's error. `Cells` gives one for a whole
block, and the output's own magnitude is another. For the outputs that neither clears, these are
tried, the cheapest first:

1. A few of them are looked at one by one, by `Windows`.
2. Windows that meet only zeros are found by transforming a mask, and give exactly 0.
3. A block in single precision is transformed again in double.
4. The block is given to a direct kernel.
"""

from typing import NamedTuple

import numpy as np
from propcache import cached_property

import opreg
from opreg.extend import Array
from opreg_scipy._blocks import Box, covered_lengths, dots
from opreg_scipy._cells import Cells
from opreg_scipy._spectra import BlockShape, Spectra, extremes
from opreg_scipy._windows import Windows

# The error allowed, as a share of the scale, by the bits of a real number. A tenth of what is
# promised is left for the bias, for sums of tiles, and for the error in the lower bound itself.
_TOLERANCE = {32: 0.9e-3, 64: 0.9e-10}

_MANY = 1 / 32  # with this share in doubt, a pass over all outputs beats looking at each
# Steps 2 and 3 are tried only where the FFT is this many times as fast as the direct kernel.
_RETRY_SPEEDUP = 1.6
RETRY_ROOM = 4  # and where the workspace holds a step again as a mask, and in double precision
_SAFE_SPEEDUP = 8  # under this, a failure sends as many of the next steps straight to that kernel
_WIDE_RANGE = 1e-10  # samples under this share of the largest are lost in double precision too


class Means(NamedTuple):
    """What a block costs, and what may be spent on it.

    Attributes:
        transform_ns: The estimated time of one block by FFT.
        speedup: The direct kernel's time over that.
        room: How many times the workspace holds a plain transform's arrays.
        workspace: The megabytes for the direct kernel.
    """

    transform_ns: float
    speedup: float
    room: float
    workspace: float
    threads: int


class LocalSums:
    """Correlates blocks with a weight (groups, filters, channels, *taps), during one call."""

    def __init__(self, weight: Array, shape: BlockShape, means: Means) -> None:
        self._weight, self._shape, self._means = weight, shape, means
        self._spectra = Spectra(weight, shape, means.threads)
        self._cells = Cells(weight) if Cells.suit(weight, shape) else None
        self._windows = Windows(weight, shape)
        self._tolerance = _TOLERANCE[np.finfo(weight.dtype).bits]
        self._wide = np.result_type(weight.dtype, np.float64)
        self._direct_steps = 0

    def of(self, blocks: Array, wanted: list[Box]) -> Array:
        """Return (blocks, groups, filters, *pixels). Only each block's wanted box is valid."""
        if self._direct_steps:
            self._direct_steps -= 1
            return self._direct(blocks)
        # The cells are measured first, while the blocks are in cache.
        least, norms = self._cells.measure(blocks) if self._cells else (0.0, None)
        spectra = self._spectra
        samples = spectra.correlate(blocks)
        values = spectra.kept(samples)
        if norms is not None and (spectra.error_by_norms(norms) < self._tolerance * least).all():
            return values
        smallest, largest = extremes(blocks)
        needed = spectra.error_by_peaks(largest, samples) / self._tolerance
        least = np.maximum(least, dots(smallest[:, :, None], self._totals))
        is_finite = np.isfinite(needed).all((1, 2))
        left = np.flatnonzero(is_finite & (least < needed).any((1, 2)))
        if len(left):
            left = self._mend(blocks, values, needed, left, wanted)
        failed = [*left, *np.flatnonzero(~is_finite)]
        for index in failed:
            values[index] = self._direct(blocks[index, None])[0]
        if len(failed) > len(blocks) / 2 and self._means.speedup < _SAFE_SPEEDUP:
            self._direct_steps = _SAFE_SPEEDUP
        return values

    def _mend(
        self, blocks: Array, values: Array, needed: Array, left: Array, wanted: list[Box]
    ) -> Array:
        """Put right the values of the blocks numbered `left`. Return those that need step 4."""
        means, doubtful = self._means, np.zeros(values.shape, bool)
        for index in left:
            box = (slice(index, index + 1), slice(None), slice(None), *wanted[index])
            np.less(np.abs(values[box]), _by_plane(needed[box[0]], values), out=doubtful[box])
        if np.count_nonzero(doubtful) > _MANY * doubtful.size:
            doubtful &= self._windows.strongest_terms(blocks) < _by_plane(needed, values)

        def settle(transforms: float) -> Array:
            allowance_ns = transforms * means.transform_ns
            return self._windows.settle(blocks, values, doubtful, needed, allowance_ns)

        left = settle(min(means.speedup / 6, 1 / 2))
        if len(left) and means.room >= RETRY_ROOM and means.speedup > _RETRY_SPEEDUP:
            gappy = [index for index in left if self._may_have_empty_windows(blocks[index])]
            if gappy:
                for index, is_empty in zip(gappy, self._empty_windows(blocks[gappy]), strict=True):
                    np.copyto(values[index], 0, where=is_empty)
                    doubtful[index] &= ~is_empty
                left = settle(min(means.speedup / 6, 1))
        if len(left) and self._may_widen(again := blocks[left]):
            spectra = self._wide_spectra
            samples = spectra.correlate(again)
            needed[left] = spectra.error_by_peaks(extremes(again)[1], samples) / self._tolerance
            for index, better in zip(left, spectra.kept(samples), strict=True):
                np.copyto(values[index], better, where=doubtful[index])
            doubtful &= np.abs(values) < _by_plane(needed, values)
            if len(left) > len(blocks) / 4:
                self._spectra = spectra  # the next blocks are likely to be the same
        return settle(means.speedup / 6) if len(left) else left

    def _may_widen(self, blocks: Array) -> bool:
        means = self._means
        if self._spectra.dtype == self._wide or means.room < RETRY_ROOM:
            return False
        if means.speedup > _SAFE_SPEEDUP:
            return True
        magnitudes = np.abs(blocks)
        is_lost = (magnitudes > 0) & (magnitudes < _WIDE_RANGE * magnitudes.max())
        return means.speedup > _RETRY_SPEEDUP and bool(np.count_nonzero(is_lost) < blocks.size / 4)

    def _may_have_empty_windows(self, block: Array) -> bool:
        return bool(np.count_nonzero(block == 0) >= self._fewest_taps)

    def _empty_windows(self, blocks: Array) -> Array:
        """Find the outputs all of whose products are zero, by counting the others."""
        spectra = self._mask_spectra
        counts = spectra.correlate(blocks != 0)
        error = spectra.error_by_peaks(np.ones(blocks.shape[:3]), counts)
        return spectra.kept(counts) < _by_plane(1 - error, counts)

    @cached_property
    def _totals(self) -> Array:
        totals: Array = np.abs(self._weight).sum(tuple(range(3, self._weight.ndim)), np.float64)
        return totals

    @cached_property
    def _fewest_taps(self) -> int:
        return int(np.count_nonzero(self._weight, tuple(range(2, self._weight.ndim))).min())

    @cached_property
    def _mask_spectra(self) -> Spectra:
        mask = (self._weight != 0).astype(self._weight.real.dtype)
        return Spectra(mask, self._shape, self._means.threads)

    @cached_property
    def _wide_spectra(self) -> Spectra:
        return Spectra(self._weight.astype(self._wide), self._shape, self._means.threads)

    def _direct(self, blocks: Array) -> Array:
        return direct_sums(blocks, self._weight, self._shape, self._means)


def direct_sums(blocks: Array, weight: Array, shape: BlockShape, means: Means) -> Array:
    """Correlate blocks on whichever kernel is best at direct sums."""
    spans = covered_lengths(weight.shape[3:], shape.dilate, [1] * len(shape.dilate))
    covered = covered_lengths(shape.pixels, shape.stride, spans)
    with opreg.config(accuracy="strict", backend=None, num_threads=means.threads):
        sums: Array = opreg.invoke(
            "Convolution",
            blocks.reshape(len(blocks), -1, *shape.lengths),
            weight.reshape(-1, *weight.shape[2:]),
            stride=shape.stride,
            dilate=shape.dilate,
            pad=tuple((0, n - length) for n, length in zip(covered, shape.lengths, strict=True)),
            num_group=len(weight),
            workspace=means.workspace,
        )
    return sums.reshape(len(blocks), *weight.shape[:2], *shape.pixels)


def _by_plane(numbers: Array, values: Array) -> Array:
    """Shape one number for each plane so that it is compared with `values` at their precision."""
    return numbers.astype(values.real.dtype).reshape(*numbers.shape, *[1] * (values.ndim - 3))
