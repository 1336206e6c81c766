"""The four operators that sum products, each by a matrix product or, if depthwise, by einsum.

The first way copies a tile's windows into the columns of the im2col matrix, so that each group's
convolution is result = weight @ windows. With one filter to a channel that copy would not pay, so
the second way sums the windows in place.

As in `Geometry`, a transposed layer's input is called the result, and its output the image.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

import opreg
from opreg.activation import finish
from opreg.convolution import Geometry
from opreg.extend import Array, blas_threads
from opreg_numpy._convolution.tiles import Tile, TiledOp, ufunc_buffers
from opreg_numpy._convolution.windows import add_windows, patch_size, read_windows

# n is the batch, g the groups, c and f the channels and the filters of one.
_TAPS, _PIXELS = "ABCDEF", "UVWXYZ"
_LONG_ROW = 512  # pixels, which repay a call of BLAS


def contract(subscripts: str, rank: int, left: Array, right: Array) -> Array:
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


def product(left: Array, right: Array) -> Array:
    # matmul gives BLAS neither integers nor the outer products of a depthwise layer, and its own
    # loop is slower than einsum's.
    is_for_blas = left.dtype.kind != "i" and left.shape[-1] > 1
    result: Array = left @ right if is_for_blas else np.einsum("gik,gkj->gij", left, right)
    return result


class _MatrixAxes(NamedTuple):
    """Which axes of an array make the rows of its matrices, and which the columns.

    Attributes:
        by_columns: The rows' axes are the innermost in memory.
    """

    group: int
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    by_columns: bool

    @property
    def _sides(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (self.columns, self.rows) if self.by_columns else (self.rows, self.columns)

    def of(self, array: Array, copy: bool = False) -> Array:
        """Return the matrices: dense ones if `copy`, and otherwise a view where one exists."""
        outer, inner = self._sides
        ordered = array.transpose(self.group, *outer, *inner)
        shape = (len(ordered), math.prod(ordered.shape[1 : 1 + len(outer)]), -1)
        matrices = (np.ascontiguousarray(ordered) if copy else ordered).reshape(shape)
        return matrices.mT if self.by_columns else matrices

    def multiply(self, left: Array, right: Array, shape: tuple[int, ...]) -> Array:
        """Return the array of this shape whose matrices are left @ right."""
        if self.by_columns:
            return self.undo(product(right.mT, left.mT).mT, shape)
        return self.undo(product(left, right), shape)

    def undo(self, matrices: Array, shape: tuple[int, ...]) -> Array:
        """View matrices as the array of this shape."""
        axes = (self.group, *self.rows, *self.columns)
        ordered = matrices.reshape([shape[axis] for axis in axes])
        return ordered.transpose([axes.index(axis) for axis in range(len(axes))])


class _Products(TiledOp):
    """Knows the matrix form of each array, picked so that copies read contiguous memory.

    Attributes:
        _windows: Of (batch, groups, channels, *taps, *pixels), to a row for each term of the sum.
        _weight: Of (groups, filters, channels, *taps), to a row for each filter.
        _result: Of (batch, groups, filters, *pixels), to a row for each filter.
    """

    def __init__(self, problem: opreg.Problem, uses_blas: bool = False) -> None:
        g, self._uses_blas = Geometry.of(problem), uses_blas
        spatial, pixels = range(3, 3 + g.rank), range(3 + g.rank, 3 + 2 * g.rank)
        has_channel_runs = g.channels_last and g.channels > 1
        terms = (*spatial, 2) if has_channel_runs else (2, *spatial)
        self._windows = _MatrixAxes(1, terms, (0, *pixels), has_channel_runs)
        self._weight = _MatrixAxes(0, (1,), terms, False)
        self._result = _MatrixAxes(1, (2,), (0, *spatial), has_channel_runs)
        super().__init__(problem)

    def _must_copy(self, tile: Tile) -> bool:
        """Say whether im2col needs a copy. A 1x1 kernel can often read the image in place."""
        g = self._geometry
        is_pointwise = {*g.kernel, *g.stride} == {1} and set(g.pad) == {(0, 0)}
        is_dense = self._windows.by_columns if g.channels_last else tile.batch == 1
        return not (is_pointwise and is_dense)

    def _columns(self, windows: Array) -> Array:
        """Return the im2col matrices of some windows."""
        # A reshape alone might give a view with overlapping rows, which BLAS cannot read.
        return self._windows.of(windows, copy=self._must_copy(self._tile))

    @abstractmethod
    def _run(self, out: Array, *inputs: Array) -> None:
        """Fill `out`."""

    def compute(self, out: Array, *inputs: Array) -> None:
        tile = self._tile
        products = tile.filters * tile.depth * tile.width if self._uses_blas else 0
        with blas_threads(self.problem.num_threads, products), np.errstate(all="ignore"):
            self._run(out, *inputs)


class Forward(_Products):
    """Each tile of the result is a sum over the image's windows."""

    def _temporary_size(self, tile: Tile) -> int:
        return patch_size(self._geometry, tile) + tile.result_size + self._size_of_sum(tile)

    def _size_of_sum(self, tile: Tile) -> int:
        if self._uses_blas:
            return tile.im2col_size * self._must_copy(tile)
        return tile.weight_size + _einsum_buffers(tile)

    def _sum(self, windows: Array, weight: Array, shape: tuple[int, ...]) -> Array:
        """Return one tile's part of the result, which has this shape."""
        if self._uses_blas:
            return self._result.multiply(self._weight.of(weight), self._columns(windows), shape)
        return contract("ngctp,fctg->ngfp", self._geometry.rank, windows, _groups_last(weight))

    def _run(self, out: Array, *inputs: Array) -> None:
        g, addends = self._geometry, self._addends(out, *inputs[2:])
        image, weight, result = g.grouped(inputs[0]), g.grouped_weight(inputs[1]), g.grouped(out)
        # A tile of the result stays in cache from its first partial sum to its activation.
        for box in self._result_boxes():
            target = result[box]
            if g.channels == 0:
                target[...] = 0
            for index, step in enumerate(self._steps(box)):
                windows = read_windows(image, g, step)
                if index == 0:
                    target[...] = self._sum(windows, weight[step.weight], target.shape)
                else:
                    target += self._sum(windows, weight[step.weight], target.shape)
                del windows  # or its patch would still be held while the next is made
            finish(target, self.params, *(addend[box] for addend in addends))

    def _addends(
        self, out: Array, bias: Array | None = None, residual: Array | None = None
    ) -> list[Array]:
        """View the bias and the residual, if they were passed, as the grouped result."""
        g, addends = self._geometry, []
        if bias is not None:
            by_group = bias.reshape(g.groups, -1, *(1,) * g.rank)
            addends.append(np.broadcast_to(by_group, g.grouped(out).shape))
        return addends if residual is None else [*addends, g.grouped(residual)]


class Transposed(_Products):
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
        shape = (*result.shape[:2], *weight.shape[2:], *result.shape[3:])
        if self._uses_blas:
            factors = self._weight.of(weight).mT, self._result.of(result)
            return self._windows.multiply(*factors, shape)
        return contract("ngfp,fctg->ngctp", self._geometry.rank, result, _groups_last(weight))

    def _run(self, out: Array, *inputs: Array) -> None:
        g = self._geometry
        result, weight, image = g.grouped(inputs[0]), g.grouped_weight(inputs[1]), g.grouped(out)
        out.fill(0)
        # A tile's windows stay in cache from the product until they are added to the image.
        for step in self._all_steps():
            windows = self._window_terms(result[step.result], weight[step.weight])
            add_windows(image, windows, g, step)
            del windows  # or it would still be held while the next is made
        finish(out, self.params, *inputs[2:])


class WeightGradient(_Products):
    """Each tile adds its windows, times the result's gradient, to the sums."""

    def __init__(self, problem: opreg.Problem, uses_blas: bool = False) -> None:
        self._has_floats = problem.output.dtype.kind != "i"
        super().__init__(problem, uses_blas)

    def _takes_dots(self, tile: Tile) -> bool:
        """With a filter or two, copying a long row would take longer than its dot products do."""
        g = self._geometry
        is_planar = not g.channels_last or g.groups * g.channels * g.filters == 1
        has_long_rows = is_planar and g.stride[-1] == 1 and tile.pixels[-1] >= _LONG_ROW
        return has_long_rows and g.filters <= 2 and self._has_floats

    def _temporary_size(self, tile: Tile) -> int:
        if self._takes_dots(tile):
            rows = tile.batch * math.prod(tile.pixels[:-1])
            return patch_size(self._geometry, tile) + tile.weight_size * (1 + rows)
        by_blas = tile.im2col_size * self._must_copy(tile) + tile.result_size
        summing = by_blas if self._uses_blas else _einsum_buffers(tile)
        return patch_size(self._geometry, tile) + tile.weight_size + summing

    def _sum(self, result: Array, windows: Array, shape: tuple[int, ...]) -> Array:
        """Return one tile's part of the weight, which has this shape."""
        if self._takes_dots(self._tile):
            rank = self._geometry.rank
            rows = np.expand_dims(result, tuple(range(3, 4 + rank)))[..., None, :]
            dots = (rows @ windows[:, :, None, ..., None])[..., 0, 0]
            summed: Array = dots.sum((0, *range(4 + rank, dots.ndim)))
            return summed
        if self._uses_blas:
            return self._weight.multiply(self._result.of(result), self._columns(windows).mT, shape)
        return contract("ngfp,ngctp->gfct", self._geometry.rank, result, windows)

    def _run(self, out: Array, *inputs: Array) -> None:
        g = self._geometry
        result, image, weight = g.grouped(inputs[0]), g.grouped(inputs[1]), g.grouped_weight(out)
        out.fill(0)
        for step in self._all_steps():
            windows = read_windows(image, g, step)
            target = weight[step.weight]
            target += self._sum(result[step.result], windows, target.shape)
            del windows  # or its patch would still be held while the next is made


_OPS = {"Convolution": Forward, "ConvolutionBackwardWeight": WeightGradient}


def im2col(problem: opreg.Problem) -> opreg.Op:
    return _OPS.get(problem.operator, Transposed)(problem, uses_blas=True)


def depthwise(problem: opreg.Problem) -> opreg.Op:
    return _OPS.get(problem.operator, Transposed)(problem)
