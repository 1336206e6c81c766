"""Deconvolution and the data's gradient: each input pixel adds a weighted window to the output.

As in `Geometry`, the input is called the result, and the output the image. No zeros are inserted
for a stride, so it costs nothing, and a NaN spoils only the outputs in its window.
"""

import math
from abc import abstractmethod

from opreg_numpy._depthwise import buffered, contract, groups_last
from opreg_numpy._tile_size import Tile, ufunc_buffers
from opreg_numpy._tiled_op import TiledOp
from opreg_numpy._windows import Array, add_windows


class _Transposed(TiledOp):
    @abstractmethod
    def _window_terms(self, result: Array, weight: Array) -> Array:
        """Return what one tile adds to its windows: (batch, groups, channels, *taps, *pixels)."""

    def _temporary_size(self, tile: Tile) -> int:
        longest_slice = math.prod(map(max, tile.taps, tile.pixels))
        added_at_once = tile.batch * tile.groups * tile.channels * longest_slice
        return tile.im2col_size + ufunc_buffers(3, added_at_once)

    def _run(self, out: Array, *inputs: Array) -> None:
        result, weight, image = self._images(inputs[0]), self._weights(inputs[1]), self._images(out)
        out.fill(0)
        # A tile's windows stay in cache from the product until they are added to the image.
        for step in self._all_steps():
            windows = self._window_terms(result[step.result], weight[step.weight])
            add_windows(image[step.planes], windows, self._geometry, step.taps, step.pixels)
            del windows  # or it would still be held while the next is made
        self._finish(image, self._addends(out, *inputs[2:]))


class Im2col(_Transposed):
    """Multiplies by the transposed weights, which gives the im2col matrix to add to the image."""

    def _temporary_size(self, tile: Tile) -> int:
        return super()._temporary_size(tile) + tile.result_size

    def _window_terms(self, result: Array, weight: Array) -> Array:
        m, shape = self._matrices, (*result.shape[:2], *weight.shape[2:], *result.shape[3:])
        return m.windows.multiply(m.weight.of(weight).mT, m.result.of(result), shape)


class Depthwise(_Transposed):
    """Keeps the groups innermost, as they are in channels-last data."""

    _uses_blas = False

    def _temporary_size(self, tile: Tile) -> int:
        return super()._temporary_size(tile) + tile.weight_size + buffered(tile)

    def _window_terms(self, result: Array, weight: Array) -> Array:
        return contract("ngfp,fctg->ngctp", self._geometry.rank, result, groups_last(weight))
