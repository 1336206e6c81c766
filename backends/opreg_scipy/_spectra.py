"""Correlates blocks of an image with a weight by FFT, and bounds the rounding error.

A product of spectra correlates a block as if its ends were joined. The outputs whose windows wrap
around are dropped, and the next block computes them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from opreg_scipy._blocks import Array, over_channels

_PLANES = (slice(None),) * 3


class BlockShape(NamedTuple):
    """A block's `lengths`, and the `pixels` that it yields at this stride and dilation."""

    lengths: tuple[int, ...]
    pixels: tuple[int, ...]
    stride: tuple[int, ...]
    dilate: tuple[int, ...]


def _rows(planes: Array) -> Array:
    return planes.reshape(*planes.shape[:3], -1)


def extremes(planes: Array) -> tuple[Array, Array]:
    """Bound each plane's magnitudes from below and from above."""
    rows = _rows(np.abs(planes) if planes.dtype.kind == "c" else planes)
    low, high = rows.min(-1), rows.max(-1)
    return np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)


class Spectra:
    """The spectra of a weight (groups, filters, channels, *taps), ready for many blocks."""

    def __init__(self, weight: Array, shape: BlockShape, workers: int) -> None:
        self._shape, self._workers = shape, workers
        self.dtype = weight.dtype
        self._is_real = weight.dtype.kind == "f"
        self._axes = tuple(range(3, weight.ndim))
        self._kept = _PLANES + _every(shape.pixels, shape.stride)
        # Conjugating a spectrum turns convolution into correlation. It conjugates complex taps
        # too, so they are conjugated first.
        placed = np.zeros((*weight.shape[:3], *shape.lengths), weight.dtype)
        np.conjugate(weight, out=placed[_PLANES + _every(weight.shape[3:], shape.dilate)])
        self._spectra = self._transformed(placed)
        del placed
        np.conjugate(self._spectra, out=self._spectra)
        self._gains = _rows(np.abs(self._spectra)).max(-1)
        # Roundings add up as the root of their number: one for each level, and each channel.
        steps = 2 * math.log2(math.prod(shape.lengths)) + weight.shape[2]
        self._rounding = float(np.finfo(weight.dtype).eps) * math.sqrt(steps)

    def correlate(self, blocks: Array, largest: Array) -> tuple[Array, Array]:
        """Correlate (blocks, groups, channels, *lengths), given each plane's largest magnitude.

        Return the sums (blocks, groups, filters, *pixels), and a bound on the error in each of
        their planes. It is not finite if the transforms met a NaN or an Inf, or overflowed.

        An error made in the forward transforms is a rounding of the block's largest sample, which
        the filter amplifies by at most its largest gain at any frequency. An error made in the
        inverse is a rounding of the largest result, even of one that is dropped.
        """
        samples = self._multiplied(self._transformed(blocks.astype(self.dtype, copy=False)))
        for axis, length in zip(self._axes, self._shape.lengths, strict=True):
            inverse = fft.irfft if self._is_real and axis == self._axes[-1] else fft.ifft
            samples = inverse(samples, length, axis, overwrite_x=True, workers=self._workers)
        peak = over_channels(largest, self._gains) + extremes(samples)[1]
        return samples[self._kept], self._rounding * peak

    def _transformed(self, samples: Array) -> Array:
        forward = fft.rfftn if self._is_real else fft.fftn
        spectra: Array = forward(samples, axes=self._axes, workers=self._workers)
        return spectra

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
    return tuple(slice(0, count * step, step) for count, step in zip(counts, steps, strict=True))
