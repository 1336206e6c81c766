"""Convolution by FFT, in overlapping blocks of the image (the overlap-save method)."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

import opreg
from opreg.activation import finish
from opreg.convolution import Geometry
from opreg.exactness import needs_exact_sums
from opreg.extend import Array, boxes
from opreg_scipy._blocks import Box, budget_bytes, read_block
from opreg_scipy._cost import block_count, choose_blocking, nanoseconds, speedup
from opreg_scipy._exact_sums import ExactSums, memory_growth
from opreg_scipy._local_sums import RETRY_ROOM, LocalSums, Means
from opreg_scipy._spectra import BlockShape

_PLANES = (slice(None),) * 2
_Sums = ExactSums | LocalSums


class OverlapSave(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        self._problem, self._geometry = problem, Geometry.of(problem)
        self._sweep = functools.cache(functools.partial(_Sweep, problem))
        self.workspace = self._sweep(1).workspace if self._geometry.channels else 0

    def compute(self, out: Array, *inputs: Array) -> None:
        g = self._geometry
        image, weight, result = g.grouped(inputs[0]), g.grouped_weight(inputs[1]), g.grouped(out)
        with np.errstate(all="ignore"):
            if g.channels == 0:
                result.fill(0)
            elif needs_exact_sums(weight, image, budget_bytes(self._problem.params.workspace)):
                self._sweep(memory_growth(weight)).run(ExactSums, image, weight, result)
            else:
                self._sweep(1).run(LocalSums, image, weight, result)
            finish(out, self._problem.params, *inputs[2:])


class _Sweep:
    """Passes over the image in blocks, whose sums may take `growth` times a transform's memory."""

    def __init__(self, problem: opreg.Problem, growth: int) -> None:
        g = self._geometry = Geometry.of(problem)
        b = self._blocking = choose_blocking(problem, growth)
        self._shape = BlockShape(b.lengths, b.pixels, g.stride, g.dilate)
        nbytes, workspace = b.nbytes(problem.output.dtype), problem.params.workspace
        room, time = budget_bytes(workspace) / nbytes, nanoseconds(problem, b)
        self.workspace = nbytes * (RETRY_ROOM if room >= RETRY_ROOM else 1)
        # Smaller blocks than the usual ones take longer.
        slowdown = time / nanoseconds(problem, choose_blocking(problem, 1))
        self._means = Means(
            transform_ns=time / block_count(g, b),
            speedup=speedup(problem) / slowdown,
            room=room,
            workspace=workspace / 4,
            threads=problem.num_threads,
        )

    def run(self, method: type[_Sums], image: Array, weight: Array, result: Array) -> None:
        b = self._blocking
        # The spectra of one tile of the weight are kept while the whole image passes by. If the
        # workspace holds them all, each block of each channel is transformed once.
        for tile in boxes(weight.shape, (b.groups, b.filters, b.channels, *b.taps)):
            of_tile = method(weight[tile], self._shape, self._means)
            self._add_tile(image[:, tile[0], tile[2]], of_tile, tile, result[:, tile[0], tile[1]])
            del of_tile  # or it would still be held while the next is made

    def _add_tile(self, image: Array, of_tile: _Sums, tile: Box, result: Array) -> None:
        g = self._geometry
        is_first = not any(part.start for part in tile[2:])
        shift = [t.start * d - pad[0] for t, d, pad in zip(tile[3:], g.dilate, g.pad, strict=True)]
        for step in self._steps():
            wanted = [tuple(slice(p.stop - p.start) for p in pixels) for _, pixels in step]
            sums = of_tile.of(self._read(image, step, shift), wanted)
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
        blocks = ((index, box) for index in range(g.batch) for box in boxes(g.result, b.pixels))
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
