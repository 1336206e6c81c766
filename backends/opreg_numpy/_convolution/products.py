"""The four operators that sum products, each by a matrix product or, if depthwise, by einsum.

The first way copies a tile's windows into a matrix, the im2col matrix. With one filter to a channel
that copy would not pay, so the second way sums the windows in place.

As in `Geometry`, a transposed layer's input is called the result, and its output the image.
"""

import math

import numpy as np

import opreg
from opreg.activation import finish
from opreg.extend import Array
from opreg_numpy._convolution.tile_size import Tile, ufunc_buffers
from opreg_numpy._convolution.tiled_op import TiledOp
from opreg_numpy._convolution.windows import add_windows, patch_size, read_windows

# n is the batch, g the groups, c and f the channels and the filters of one.
_TAPS, _PIXELS = "ABCDEF", "UVWXYZ"


def _contract(subscripts: str, rank: int, left: Array, right: Array) -> Array:
    """Run einsum, where t stands for all the axes of the taps and p for those of the pixels."""
    subscripts = subscripts.replace("t", _TAPS[:rank]).replace("p", _PIXELS[:rank])
    sums: Array = np.einsum(subscripts, left, right)
    return sums


def _einsum_buffers(tile: Tile) -> int:
    """Return the elements that einsum may buffer. NumPy 2.0 does for every operand."""
    return ufunc_buffers(3, tile.im2col_size)


def _groups_last(weight: Array) -> Array:
    """Copy a weight to (f, c, t, g), so that sums run in vectors along channels-last data."""
    return np.ascontiguousarray(weight.transpose(*range(1, weight.ndim), 0))


class Forward(TiledOp):
    """Each tile of the result is a sum over the image's windows."""

    def _temporary_size(self, tile: Tile) -> int:
        return patch_size(self._geometry, tile) + tile.result_size + self._size_of_sum(tile)

    def _size_of_sum(self, tile: Tile) -> int:
        if self._uses_blas:
            return self._matrices.columns_size(tile)
        return tile.weight_size + _einsum_buffers(tile)

    def _sum(self, windows: Array, weight: Array, shape: tuple[int, ...]) -> Array:
        """Return one tile's part of the result, which has this shape."""
        m = self._matrices
        if self._uses_blas:
            return m.result.multiply(m.weight.of(weight), m.columns(windows, self._tile), shape)
        return _contract("ngctp,fctg->ngfp", self._geometry.rank, windows, _groups_last(weight))

    def _run(self, out: Array, *inputs: Array) -> None:
        g, addends = self._geometry, self._addends(out, *inputs[2:])
        image, weight, result = g.grouped(inputs[0]), g.grouped_weight(inputs[1]), g.grouped(out)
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
            finish(target, self._params, *(addend[box] for addend in addends))

    def _addends(
        self, out: Array, bias: Array | None = None, residual: Array | None = None
    ) -> list[Array]:
        """View the bias and the residual, if they were passed, as the grouped result."""
        g, addends = self._geometry, []
        if bias is not None:
            by_group = bias.reshape(g.groups, -1, *(1,) * g.rank)
            addends.append(np.broadcast_to(by_group, g.grouped(out).shape))
        return addends if residual is None else [*addends, g.grouped(residual)]


class Transposed(TiledOp):
    """Each pixel of the result adds a weighted window to the image.

    No zeros are inserted for a stride, so it costs nothing, and a NaN spoils only its own window.
    """

    def _temporary_size(self, tile: Tile) -> int:
        longest_slice = math.prod(map(max, tile.taps, tile.pixels))
        added_at_once = tile.batch * tile.groups * tile.channels * longest_slice
        summing = tile.result_size if self._uses_blas else tile.weight_size + _einsum_buffers(tile)
        return tile.im2col_size + ufunc_buffers(3, added_at_once) + summing

    def _window_terms(self, result: Array, weight: Array) -> Array:
        """Return what one tile adds to its windows: (batch, groups, channels, *taps, *pixels)."""
        m, shape = self._matrices, (*result.shape[:2], *weight.shape[2:], *result.shape[3:])
        if self._uses_blas:
            return m.windows.multiply(m.weight.of(weight).mT, m.result.of(result), shape)
        return _contract("ngfp,fctg->ngctp", self._geometry.rank, result, _groups_last(weight))

    def _run(self, out: Array, *inputs: Array) -> None:
        g = self._geometry
        result, weight, image = g.grouped(inputs[0]), g.grouped_weight(inputs[1]), g.grouped(out)
        out.fill(0)
        # A tile's windows stay in cache from the product until they are added to the image.
        for step in self._all_steps():
            windows = self._window_terms(result[step.result], weight[step.weight])
            add_windows(image[step.planes], windows, g, step.taps, step.pixels)
            del windows  # or it would still be held while the next is made
        finish(out, self._params, *inputs[2:])


class WeightGradient(TiledOp):
    """Each tile adds its windows, times the result's gradient, to the sums."""

    def _temporary_size(self, tile: Tile) -> int:
        by_blas = self._matrices.columns_size(tile) + tile.result_size
        summing = by_blas if self._uses_blas else _einsum_buffers(tile)
        return patch_size(self._geometry, tile) + tile.weight_size + summing

    def _sum(self, result: Array, windows: Array, shape: tuple[int, ...]) -> Array:
        """Return one tile's part of the weight, which has this shape."""
        m = self._matrices
        if self._uses_blas:
            return m.weight.multiply(m.result.of(result), m.columns(windows, self._tile).mT, shape)
        return _contract("ngfp,ngctp->gfct", self._geometry.rank, result, windows)

    def _run(self, out: Array, *inputs: Array) -> None:
        g = self._geometry
        result, image, weight = g.grouped(inputs[0]), g.grouped(inputs[1]), g.grouped_weight(out)
        out.fill(0)
        for step in self._all_steps():
            windows = read_windows(image[step.planes], g, step.taps, step.pixels)
            target = weight[step.weight]
            target += self._sum(result[step.result], windows, target.shape)
            del windows  # or its patch would still be held while the next is made


_OPS = {"Convolution": Forward, "ConvolutionBackwardWeight": WeightGradient}


def im2col(problem: opreg.Problem) -> opreg.Op:
    return _OPS.get(problem.operator, Transposed)(problem, uses_blas=True)


def depthwise(problem: opreg.Problem) -> opreg.Op:
    return _OPS.get(problem.operator, Transposed)(problem)
