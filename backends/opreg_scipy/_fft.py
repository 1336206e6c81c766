"""Convolution by FFT, in overlapping blocks of the image (the overlap-save method)."""

import itertools
from collections.abc import Iterator

import numpy as np

import opreg
from opreg.convolution import Geometry
from opreg_scipy._blocking import block_count, choose_blocking, nanoseconds
from opreg_scipy._blocks import Array, Box, budget_bytes, cover, finish, grouped, read_block
from opreg_scipy._cost import fft_speedup
from opreg_scipy._local_sums import LocalSums, Means
from opreg_scipy._spectra import BlockShape

_PLANES = (slice(None),) * 2


class OverlapSave(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._problem = problem
        g = self._geometry = Geometry.of(problem)
        b = self._blocking = choose_blocking(problem)
        self._shape = BlockShape(b.lengths, b.pixels, g.stride, g.dilate)
        dtype, workspace = problem.output.dtype, problem.params.workspace
        with_second_try = 4 * b.nbytes(dtype)  # a step again as a mask, and in double precision
        has_room = with_second_try <= budget_bytes(workspace)
        self.workspace = with_second_try if has_room else b.nbytes(dtype)
        self._means = Means(
            transform_ns=nanoseconds(problem, b) / max(block_count(g, b), 1),
            speedup=fft_speedup(problem),
            has_room=has_room,
            workspace=workspace / 4,
            threads=problem.num_threads,
        )

    def compute(self, out: Array, *inputs: Array) -> None:
        with np.errstate(all="ignore"):
            self._correlate(*grouped(self._geometry, inputs[0], inputs[1], out))
            finish(out, self._problem, *inputs[2:])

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
        local_sums = LocalSums(weight[tile], self._shape, self._means)
        is_first = not any(part.start for part in tile[2:])
        shift = [t.start * d - pad[0] for t, d, pad in zip(tile[3:], g.dilate, g.pad, strict=True)]
        for step in self._steps():
            wanted = [tuple(slice(p.stop - p.start) for p in pixels) for _, pixels in step]
            sums = local_sums.of(self._read(image, step, shift), wanted)
            for block, (index, pixels) in enumerate(step):
                target = result[index][_PLANES + pixels]
                if is_first:
                    target[...] = sums[block][_PLANES + wanted[block]]
                else:
                    target += sums[block][_PLANES + wanted[block]]
            del sums  # or it would still be held while the next is made

    def _steps(self) -> Iterator[list[tuple[int, Box]]]:
        """Yield the blocks that are transformed together: each an image's index and its pixels."""
        g, b = self._geometry, self._blocking
        blocks = ((index, box) for index in range(g.batch) for box in cover(g.result, b.pixels))
        while step := list(itertools.islice(blocks, b.blocks)):
            yield step

    def _read(self, image: Array, step: list[tuple[int, Box]], shift: list[int]) -> Array:
        """Return (blocks, groups, channels, *lengths) for the blocks of one step."""
        g = self._geometry
        blocks = np.empty((len(step), *image.shape[1:3], *self._shape.lengths), image.dtype)
        for block, (index, pixels) in zip(blocks, step, strict=True):
            corner = [p.start * s + by for p, s, by in zip(pixels, g.stride, shift, strict=True)]
            read_block(image[index], corner, g.data_dilate, block)
        return blocks
