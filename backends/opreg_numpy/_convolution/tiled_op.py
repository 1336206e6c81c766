"""The base of the convolutions' kernels, which work through a problem one tile at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import opreg
from opreg.convolution import Geometry
from opreg.extend import Array, boxes
from opreg_numpy._blas import blas_threads
from opreg_numpy._convolution.matrices import Matrices
from opreg_numpy._convolution.tile_size import Box, Tile, choose_tile


class Step(NamedTuple):
    """One tile's place in the arrays, as `Geometry.grouped` views them."""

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

    def __init__(self, problem: opreg.Problem, uses_blas: bool = False) -> None:
        self._geometry, self._uses_blas = Geometry.of(problem), uses_blas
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
