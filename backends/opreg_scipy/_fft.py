"""Convolution by FFT, in overlapping blocks of the image (the overlap-save method).

A product of spectra correlates a block as if its ends were joined. The outputs whose windows wrap
around are dropped, and the next block computes them.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import fft

import opreg
from opreg.convolution import Geometry
from opreg_scipy._blocking import choose_blocking
from opreg_scipy._blocks import Array, Box, cover, finish, grouped, read_block

_PLANES = (slice(None),) * 3
_NOISE = 100  # a generous bound on a transform's error, in roundings of the largest product


def _largest(array: Array) -> float:
    """Return the largest real or imaginary magnitude, or NaN, without a temporary array."""
    numbers = array.view(array.real.dtype)
    return float(np.maximum(numbers.max(initial=0), -numbers.min(initial=0)))


def _is_sound(sums: Array, data: Array, weight: Array) -> bool:
    """Say whether the transforms gave what the direct sum would.

    They spread a NaN or an Inf over its block, and can overflow where the sum does not. They also
    leave rounding noise, which is all there is when no tap meets anything but zeros.
    """
    noise = _NOISE * float(np.finfo(sums.dtype).eps) * _largest(data) * _largest(weight)
    return noise <= _largest(sums) < np.inf


class OverlapSave(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._problem = problem
        self._geometry = Geometry.of(problem)
        self._blocking = choose_blocking(problem)
        self._is_real = problem.output.dtype.kind == "f"
        self._axes = tuple(range(-self._geometry.rank, 0))
        self.workspace = self._blocking.nbytes(problem.output.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        problem, (data, weight) = self._problem, inputs[:2]
        with np.errstate(all="ignore"):
            self._correlate(*grouped(self._geometry, data, weight, out))
            if _is_sound(out, data, weight):
                finish(out, problem, *inputs[2:])
                return
        with opreg.config(accuracy="strict"):
            opreg.invoke(problem.operator, *inputs, out=out, **problem.params)

    def _correlate(self, image: Array, weight: Array, result: Array) -> None:
        b = self._blocking
        if self._geometry.channels == 0:
            result.fill(0)
        # The spectra of one tile of the weight are kept while the whole image passes by. If the
        # workspace holds them all, each block of each channel is transformed once.
        for tile in cover(weight.shape, (b.groups, b.filters, b.channels, *b.taps)):
            self._add_tile(image[:, tile[0], tile[2]], weight, tile, result[:, tile[0], tile[1]])

    def _add_tile(self, image: Array, weight: Array, tile: Box, result: Array) -> None:
        g = self._geometry
        spectra = self._weight_spectra(weight[tile])
        is_first = not any(part.start for part in tile[2:])
        shift = [t.start * d - pad[0] for t, d, pad in zip(tile[3:], g.dilate, g.pad, strict=True)]
        for step in self._steps():
            sums = self._sums(image, step, shift, spectra)
            for block, (index, pixels) in enumerate(step):
                target = result[index][_PLANES[:2] + pixels]
                kept = tuple(map(slice, target.shape))
                if is_first:
                    target[...] = sums[block][kept]
                else:
                    target += sums[block][kept]
            del sums  # or it would still be held while the next is made

    def _steps(self) -> Iterator[list[tuple[int, Box]]]:
        """Yield the blocks that are transformed together: each an image's index and its pixels."""
        g, b = self._geometry, self._blocking
        blocks = ((index, box) for index in range(g.batch) for box in cover(g.result, b.pixels))
        while step := list(itertools.islice(blocks, b.blocks)):
            yield step

    def _weight_spectra(self, weight: Array) -> Array:
        """Return the spectra of the dilated taps.

        Conjugating a spectrum turns convolution into correlation. It conjugates complex taps too,
        so they are conjugated first.
        """
        placed = np.zeros((*weight.shape[:3], *self._blocking.lengths), weight.dtype)
        steps = zip(weight.shape[3:], self._geometry.dilate, strict=True)
        taps = tuple(slice(0, count * step, step) for count, step in steps)
        np.conjugate(weight, out=placed[_PLANES + taps])
        spectra = self._transformed(placed)
        np.conjugate(spectra, out=spectra)
        return spectra

    def _sums(
        self, image: Array, step: list[tuple[int, Box]], shift: list[int], weights: Array
    ) -> Array:
        """Return (blocks, groups, filters, *pixels) for the blocks of one step."""
        g, b = self._geometry, self._blocking
        blocks = np.empty((len(step), *image.shape[1:3], *b.lengths), image.dtype)
        for block, (index, pixels) in enumerate(step):
            corner = [p.start * s + by for p, s, by in zip(pixels, g.stride, shift, strict=True)]
            read_block(image[index], corner, blocks[block])
        spectra = self._transformed(blocks)
        del blocks
        if weights.shape[1:3] == (1, 1):
            spectra *= weights[:, 0]
        else:
            products = spectra[:, :, :1] * weights[:, :, 0]
            for channel in range(1, weights.shape[2]):
                products += spectra[:, :, channel, None] * weights[:, :, channel]
            spectra = products
        return self._kept_samples(spectra)

    def _transformed(self, samples: Array) -> Array:
        forward = fft.rfftn if self._is_real else fft.fftn
        spectra: Array = forward(
            samples, axes=self._axes, overwrite_x=True, workers=self._problem.num_threads
        )
        return spectra

    def _kept_samples(self, spectra: Array) -> Array:
        """Invert one axis at a time, dropping first what wrapped or lies between the strides."""
        b, workers = self._blocking, self._problem.num_threads
        for axis, length, pixels, stride in zip(
            self._axes, b.lengths, b.pixels, self._geometry.stride, strict=True
        ):
            inverse = fft.irfft if self._is_real and axis == -1 else fft.ifft
            spectra = inverse(spectra, length, axis, overwrite_x=True, workers=workers)
            spectra = spectra.swapaxes(0, axis)[: pixels * stride : stride].swapaxes(0, axis)
        return spectra
