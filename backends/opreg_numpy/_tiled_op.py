"""The base of the convolutions' kernels, which work through a problem one tile at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

import opreg
from opreg.activation import activate
from opreg.convolution import Geometry
from opreg_numpy._blas import blas_threads
from opreg_numpy._matrices import Matrices
from opreg_numpy._tile_size import Box, Tile, boxes, choose_tile
from opreg_numpy._windows import Array, channels_second, in_groups


class Step(NamedTuple):
    """One tile's place in the arrays, as `TiledOp` views them."""

    planes: Box  # of the image: batch, groups, channels
    weight: Box  # groups, filters, channels, *taps
    result: Box  # batch, groups, filters, *pixels

    @property
    def taps(self) -> Box:
        return self.weight[3:]

    @property
    def pixels(self) -> Box:
        return self.result[3:]


class TiledOp(opreg.Op, ABC):
    """Computes one of the image, the weight and the result from the other two, tile by tile."""

    _uses_blas: ClassVar[bool] = True

    def __init__(self, problem: opreg.Problem) -> None:
        self._geometry = Geometry.of(problem)
        self._matrices = Matrices(self._geometry)
        self._params = problem.params
        self._threads = problem.num_threads
        itemsize: int = problem.output.dtype.itemsize
        self._tile = choose_tile(
            self._geometry,
            problem.params.workspace,
            lambda tile: self._temporary_size(tile) * itemsize,
        )
        self.workspace = self._temporary_size(self._tile) * itemsize

    @abstractmethod
    def _temporary_size(self, tile: Tile) -> int:
        """Return the most elements that one tile's temporary arrays hold at once."""

    @abstractmethod
    def _run(self, out: Array, *inputs: Array) -> None:
        """Fill `out`."""

    def compute(self, out: Array, *inputs: Array) -> None:
        tile = self._tile
        products = tile.filters * tile.depth * tile.width if self._uses_blas else 0
        with blas_threads(self._threads, products), np.errstate(all="ignore"):
            self._run(out, *inputs)

    def _images(self, array: Array) -> Array:
        """View an image or a result as (batch, groups, members, *spatial)."""
        return in_groups(channels_second(array, self._geometry), 1, self._geometry.groups)

    def _weights(self, array: Array) -> Array:
        """View a weight as (groups, filters, channels, *kernel)."""
        return in_groups(channels_second(array, self._geometry), 0, self._geometry.groups)

    def _result_boxes(self) -> Iterator[Box]:
        g, tile = self._geometry, self._tile
        sizes = (g.batch, g.groups, g.filters, *g.result)
        return boxes(sizes, (tile.batch, tile.groups, tile.filters, *tile.pixels))

    def _steps(self, result: Box) -> Iterator[Step]:
        """Yield the tiles whose sums make up one box of the result."""
        g, tile = self._geometry, self._tile
        for terms in boxes((g.channels, *g.kernel), (tile.channels, *tile.taps)):
            yield Step(result[:2] + terms[:1], result[1:3] + terms, result)

    def _all_steps(self) -> Iterator[Step]:
        for result in self._result_boxes():
            yield from self._steps(result)

    def _addends(
        self, out: Array, bias: Array | None = None, residual: Array | None = None
    ) -> list[Array]:
        """View the bias and the residual, if they were passed, as `_images` views `out`."""
        g, addends = self._geometry, []
        if bias is not None:
            by_group = bias.reshape(g.groups, -1, *(1,) * g.rank)
            addends.append(np.broadcast_to(by_group, self._images(out).shape))
        if residual is not None:
            addends.append(self._images(residual))
        return addends

    def _finish(self, target: Array, addends: list[Array]) -> None:
        for addend in addends:
            target += addend
        activate(target, self._params)
