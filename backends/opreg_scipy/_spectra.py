"""Correlates blocks of an image with a weight by FFT, and bounds the rounding error.

A product of spectra correlates a block as if its ends were joined. The outputs whose windows wrap
around are dropped, and the next block computes them.
"""

import math
from typing import NamedTuple

import numpy as np
from propcache import cached_property
from scipy import fft

from opreg.extend import Array
from opreg_scipy._blocks import covered_lengths, dots

_PLANES = (slice(None),) * 3


class BlockShape(NamedTuple):
    """A block's `lengths`, and the `pixels` that it yields at this stride and dilation."""

    lengths: tuple[int, ...]
    pixels: tuple[int, ...]
    stride: tuple[int, ...]
    dilate: tuple[int, ...]


def roundings(shape: BlockShape, channels: int) -> float:
    """Count one for each level of the transforms, and one for each channel that is added."""
    return 2 * math.log2(math.prod(shape.lengths)) + channels


def _rows(planes: Array) -> Array:
    return planes.reshape(*planes.shape[:3], -1)


def extremes(planes: Array) -> tuple[Array, Array]:
    """Bound each plane's magnitudes from below and from above."""
    rows = _rows(np.abs(planes) if planes.dtype.kind == "c" else planes)
    low, high = rows.min(-1).astype(np.float64), rows.max(-1).astype(np.float64)
    return np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)


class Spectra:
    """The spectra of a weight (groups, filters, channels, *taps), ready for many blocks."""

    def __init__(self, weight: Array, shape: BlockShape, workers: int) -> None:
        self.dtype = weight.dtype
        self._shape, self._workers = shape, workers
        self._is_real = weight.dtype.kind == "f"
        self._axes = list(enumerate(shape.lengths, 3))
        # Conjugating a spectrum turns convolution into correlation. It conjugates complex taps
        # too, so they are conjugated first.
        spans = covered_lengths(weight.shape[3:], shape.dilate, [1] * len(self._axes))
        placed = np.zeros((*weight.shape[:3], *spans), weight.dtype)
        np.conjugate(weight, out=placed[_every(weight.shape[3:], shape.dilate)])
        self._spectra = self._transformed(placed)
        np.conjugate(self._spectra, out=self._spectra)
        self._roundings = roundings(shape, weight.shape[2])
        self._limits = np.finfo(weight.dtype)

    def correlate(self, blocks: Array) -> Array:
        """Take (blocks, groups, channels, *lengths) to (blocks, groups, filters, *lengths)."""
        samples = self._multiplied(self._transformed(blocks.astype(self.dtype, copy=False)))
        for axis, length in self._axes:
            inverse = fft.irfft if self._is_real and axis == blocks.ndim - 1 else fft.ifft
            samples = inverse(samples, length, axis, overwrite_x=True, workers=self._workers)
        return samples

    def kept(self, samples: Array) -> Array:
        """View the outputs that neither wrapped around nor lie between the strides."""
        return samples[_every(self._shape.pixels, self._shape.stride)]

    def error_by_norms(self, norms: Array) -> Array:
        """Bound the error in each plane, given its sum of norm(block) * norm(w).

        This needs no look at the result. It is infinite where the transforms could overflow.
        """
        may_overflow = norms * math.prod(self._shape.lengths) > self._limits.max / 4
        return np.where(may_overflow, np.inf, norms * (self._limits.eps * self._roundings / 2))

    def error_by_peaks(self, largest: Array, samples: Array) -> Array:
        """Bound the error in each plane of `samples`, given the blocks' largest magnitudes.

        An error made in the forward transforms is a rounding of the block's largest sample, which
        the filter amplifies by at most its largest gain at any frequency. An error made in the
        inverse is a rounding of the largest result, even of one that is dropped. Such errors are
        independent, so they add up as the root of their number. The bound is not finite if the
        transforms met a NaN or an Inf, or overflowed.
        """
        peaks: Array = dots(largest[:, :, None], self._gains) + extremes(samples)[1]
        return peaks * (float(self._limits.eps) * math.sqrt(self._roundings))

    @cached_property
    def _gains(self) -> Array:
        return extremes(self._spectra)[1]

    def _transformed(self, samples: Array) -> Array:
        """Pad each axis only as its turn comes, which spares the weight its rows of zeros."""
        for axis, length in reversed(self._axes):
            is_first = axis == samples.ndim - 1
            forward = fft.rfft if self._is_real and is_first else fft.fft
            samples = forward(
                samples, length, axis, overwrite_x=not is_first, workers=self._workers
            )
        return samples

    def _multiplied(self, spectra: Array) -> Array:
        weights = self._spectra
        if weights.shape[1:3] == (1, 1):
            spectra *= weights[:, 0]
            return spectra
        products: Array = spectra[:, :, :1] * weights[:, :, 0]
        for channel in range(1, weights.shape[2]):
            products += spectra[:, :, channel, None] * weights[:, :, channel]
        return products


def _every(counts: tuple[int, ...], steps: tuple[int, ...]) -> tuple[slice, ...]:
    return _PLANES + tuple(slice(0, n * step, step) for n, step in zip(counts, steps, strict=True))
