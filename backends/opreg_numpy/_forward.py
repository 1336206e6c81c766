"""Convolution and Adder: each tile of the result is a sum over the image's windows."""

from abc import abstractmethod

import numpy as np

from opreg_numpy._depthwise import buffered, contract, groups_last
from opreg_numpy._tile_size import Tile, ufunc_buffers
from opreg_numpy._tiled_op import TiledOp
from opreg_numpy._windows import Array, patch_size, read_windows

# The most differences that Adder computes in one NumPy call, if it takes several terms at once.
_DIFFERENCES = 1 << 15


class _Forward(TiledOp):
    @abstractmethod
    def _sum(self, windows: Array, weight: Array, shape: tuple[int, ...]) -> Array:
        """Return one tile's part of the result, which has this shape."""

    def _temporary_size(self, tile: Tile) -> int:
        return patch_size(self._geometry, tile) + tile.result_size

    def _run(self, out: Array, *inputs: Array) -> None:
        g, addends = self._geometry, self._addends(out, *inputs[2:])
        image, weight, result = self._images(inputs[0]), self._weights(inputs[1]), self._images(out)
        # A tile of the result stays in cache from its first partial sum to its activation.
        for box in self._result_boxes():
            target = result[box]
            if g.channels == 0:
                target[...] = 0
            for index, step in enumerate(self._steps(box)):
                windows = read_windows(image[step.planes], g, step.taps, step.pixels)
                if index == 0:
                    target[...] = self._sum(windows, weight[step.weight], target.shape)
                else:
                    target += self._sum(windows, weight[step.weight], target.shape)
                del windows  # or its patch would still be held while the next is made
            self._finish(target, [addend[box] for addend in addends])


class Im2col(_Forward):
    """Copies a tile's windows into a matrix, and multiplies it by the weights."""

    def _temporary_size(self, tile: Tile) -> int:
        return super()._temporary_size(tile) + self._matrices.columns_size(tile)

    def _sum(self, windows: Array, weight: Array, shape: tuple[int, ...]) -> Array:
        m = self._matrices
        return m.result.multiply(m.weight.of(weight), m.columns(windows, self._tile), shape)


class Depthwise(_Forward):
    """Sums the windows in place. With one filter to a channel, an im2col copy would not pay."""

    _uses_blas = False

    def _temporary_size(self, tile: Tile) -> int:
        return super()._temporary_size(tile) + tile.weight_size + buffered(tile)

    def _sum(self, windows: Array, weight: Array, shape: tuple[int, ...]) -> Array:
        return contract("ngctp,fctg->ngfp", self._geometry.rank, windows, groups_last(weight))


class Adder(_Forward):
    """Copies a tile's windows into a matrix, and measures each column's distance to each filter."""

    _uses_blas = False

    @staticmethod
    def _terms_at_once(tile: Tile) -> int:
        return max(1, min(tile.depth, _DIFFERENCES // tile.result_size))

    def _temporary_size(self, tile: Tile) -> int:
        differences = self._terms_at_once(tile) * tile.result_size
        step = differences + ufunc_buffers(2, differences) + tile.result_size
        return super()._temporary_size(tile) + tile.im2col_size + step

    def _sum(self, windows: Array, weight: Array, shape: tuple[int, ...]) -> Array:
        m, count = self._matrices, self._terms_at_once(self._tile)
        columns = m.windows._replace(by_columns=False).of(windows, copy=True)
        weight = m.weight.of(weight)
        sums = np.zeros((*weight.shape[:2], columns.shape[2]), windows.dtype)
        buffer = np.empty((count, *sums.shape), windows.dtype)
        # Both become (terms, groups, filters, pixels).
        columns, weight = columns.swapaxes(0, 1)[:, :, None], weight.transpose(2, 0, 1)[..., None]
        for start in range(0, len(columns), count):
            terms = slice(start, start + count)
            distances = buffer[: len(columns) - start]
            np.abs(np.subtract(columns[terms], weight[terms], out=distances), out=distances)
            sums -= distances[0] if count == 1 else distances.sum(0)
        return m.result.undo(sums, shape)
