"""The weight's gradient: each tile adds its windows, times the result's gradient, to the sums."""

from abc import abstractmethod

from opreg_numpy._depthwise import buffered, contract
from opreg_numpy._tile_size import Tile
from opreg_numpy._tiled_op import TiledOp
from opreg_numpy._windows import Array, patch_size, read_windows


class _WeightGradient(TiledOp):
    @abstractmethod
    def _sum(self, result: Array, windows: Array, shape: tuple[int, ...]) -> Array:
        """Return one tile's part of the weight, which has this shape."""

    def _temporary_size(self, tile: Tile) -> int:
        return patch_size(self._geometry, tile) + tile.weight_size

    def _run(self, out: Array, *inputs: Array) -> None:
        result, image, weight = self._images(inputs[0]), self._images(inputs[1]), self._weights(out)
        out.fill(0)
        for step in self._all_steps():
            windows = read_windows(image[step.planes], self._geometry, step.taps, step.pixels)
            target = weight[step.weight]
            target += self._sum(result[step.result], windows, target.shape)
            del windows  # or its patch would still be held while the next is made


class Im2col(_WeightGradient):
    """Copies a tile's windows into a matrix, and multiplies the gradient by its transpose."""

    def _temporary_size(self, tile: Tile) -> int:
        return super()._temporary_size(tile) + self._matrices.columns_size(tile) + tile.result_size

    def _sum(self, result: Array, windows: Array, shape: tuple[int, ...]) -> Array:
        m = self._matrices
        return m.weight.multiply(m.result.of(result), m.columns(windows, self._tile).mT, shape)


class Depthwise(_WeightGradient):
    """Sums the windows in place. With one filter to a channel, an im2col copy would not pay."""

    _uses_blas = False

    def _temporary_size(self, tile: Tile) -> int:
        return super()._temporary_size(tile) + buffered(tile)

    def _sum(self, result: Array, windows: Array, shape: tuple[int, ...]) -> Array:
        return contract("ngfp,ngctp->gfct", self._geometry.rank, result, windows)
