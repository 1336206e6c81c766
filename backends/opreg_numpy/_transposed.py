"""Deconvolution and the data's gradient: each tile of the result is spread over its windows.

Only real elements are multiplied, so a stride costs nothing and a NaN goes only where it has a tap.
"""

import math
from abc import abstractmethod

from opreg_numpy._depthwise import buffered, contract, groups_last
from opreg_numpy._tiled import Tiled
from opreg_numpy._tiling import Tile, ufunc_buffers
from opreg_numpy._windows import Array, add_windows


class _Transposed(Tiled):
    @abstractmethod
    def _spread(self, result: Array, weight: Array) -> Array:
        """Return what one tile adds to its windows: (batch, groups, channels, *taps, *pixels)."""

    def _held(self, tile: Tile) -> int:
        strand = math.prod(map(max, tile.taps, tile.pixels))
        added_at_once = tile.batch * tile.groups * tile.channels * strand
        return tile.window_size + ufunc_buffers(3, added_at_once)

    def _run(self, out: Array, *inputs: Array) -> None:
        result, weight, image = self._images(inputs[0]), self._weights(inputs[1]), self._images(out)
        out.fill(0)
        # A tile's windows stay in cache from the product until they are added to the image.
        for step in self._all_steps():
            seen = self._spread(result[step.result], weight[step.weight])
            add_windows(image[step.planes], seen, self._geometry, step.taps, step.pixels)
            del seen  # or it would still be held while the next is made
        self._finish(image, self._addends(out, *inputs[2:]))


class Im2col(_Transposed):
    """Multiplies by the transposed weights, which gives the im2col matrix to add to the image."""

    def _held(self, tile: Tile) -> int:
        return super()._held(tile) + tile.result_size

    def _spread(self, result: Array, weight: Array) -> Array:
        m, shape = self._matrices, (*result.shape[:2], *weight.shape[2:], *result.shape[3:])
        return m.windows.multiply(m.weight.of(weight).mT, m.result.of(result), shape)


class Depthwise(_Transposed):
    """Keeps the groups innermost, as they are in channels-last data."""

    _uses_blas = False

    def _held(self, tile: Tile) -> int:
        return super()._held(tile) + tile.weight_size + buffered(tile)

    def _spread(self, result: Array, weight: Array) -> Array:
        return contract("ngfp,fctg->ngctp", self._geometry.rank, result, groups_last(weight))
