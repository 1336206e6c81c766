"""Views a tile's arrays as matrices, so that each group's convolution is one matrix product.

The product is result = weight @ windows. The last is the im2col matrix, with one window a column.
"""

import math
from typing import NamedTuple

import numpy as np

from opreg.convolution import Geometry
from opreg.extend import Array
from opreg_numpy._convolution.tile_size import Tile


def product(left: Array, right: Array) -> Array:
    # matmul gives BLAS neither integers nor the outer products of a depthwise layer, and its own
    # loop is slower than einsum's.
    is_for_blas = left.dtype.kind != "i" and left.shape[-1] > 1
    result: Array = left @ right if is_for_blas else np.einsum("gik,gkj->gij", left, right)
    return result


class MatrixAxes(NamedTuple):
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


class Matrices:
    """The matrix form of each array, picked so that copies read contiguous memory.

    Attributes:
        windows: Of (batch, groups, channels, *taps, *pixels), to a row for each term of the sum.
        weight: Of (groups, filters, channels, *taps), to a row for each filter.
        result: Of (batch, groups, filters, *pixels), to a row for each filter.
    """

    def __init__(self, geometry: Geometry) -> None:
        g = self._geometry = geometry
        spatial, pixels = range(3, 3 + g.rank), range(3 + g.rank, 3 + 2 * g.rank)
        has_channel_runs = g.channels_last and g.channels > 1
        terms = (*spatial, 2) if has_channel_runs else (2, *spatial)
        self.windows = MatrixAxes(1, terms, (0, *pixels), has_channel_runs)
        self.weight = MatrixAxes(0, (1,), terms, False)
        self.result = MatrixAxes(1, (2,), (0, *spatial), has_channel_runs)

    def must_copy(self, tile: Tile) -> bool:
        """Say whether im2col needs a copy. A 1x1 kernel can often read the image in place."""
        g = self._geometry
        is_pointwise = {*g.kernel, *g.stride} == {1} and set(g.pad) == {(0, 0)}
        is_dense = self.windows.by_columns if g.channels_last else tile.batch == 1
        return not (is_pointwise and is_dense)

    def columns_size(self, tile: Tile) -> int:
        """Return the elements that `columns` copies."""
        return tile.im2col_size if self.must_copy(tile) else 0

    def columns(self, windows: Array, tile: Tile) -> Array:
        """Return the im2col matrices of some windows."""
        # A reshape alone might give a view with overlapping rows, which BLAS cannot read.
        return self.windows.of(windows, copy=self.must_copy(tile))
