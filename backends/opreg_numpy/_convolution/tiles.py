"""Cuts a convolution into tiles that fit the cache and the workspace, and steps through them.

A convolution is six nested loops: over the batch, the groups, the filters, the channels, the taps
and the output's pixels. A tile is a range of each.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import opreg
from opreg.convolution import Geometry
from opreg.extend import boxes
from opreg_numpy._op import NumpyOp

Box = tuple[slice, ...]

_CACHE_BYTES = 2 << 20
_SMALLEST_TILE_BYTES = 32 << 10
# A matrix product rereads the weights for each tile, so a tile keeps this many pixels if it can.
_AMPLE_PIXELS = 1024
_FEWEST_PIXELS = 32


class Tile(NamedTuple):
    """A tile's length along each loop. The channels and the filters are those of one group."""

    batch: int
    groups: int
    filters: int
    channels: int
    taps: tuple[int, ...]
    pixels: tuple[int, ...]

    @property
    def width(self) -> int:
        """The pixels of all the tile's images: the columns of the im2col matrix."""
        return self.batch * math.prod(self.pixels)

    @property
    def depth(self) -> int:
        """The terms of each sum: the rows of the im2col matrix."""
        return self.channels * math.prod(self.taps)

    @property
    def im2col_size(self) -> int:
        return self.groups * self.depth * self.width

    @property
    def weight_size(self) -> int:
        return self.groups * self.filters * self.depth

    @property
    def result_size(self) -> int:
        return self.groups * self.filters * self.width


def ufunc_buffers(operands: int, size: int) -> int:
    """Return the elements that a ufunc buffers for so many strided or broadcast operands."""
    return operands * min(size, np.getbufsize())


def lengths(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def _halved(tile: Tile, loop: str) -> Tile:
    """Halve a loop. Of several axes the outermost goes first, so that copies stay contiguous."""
    size = getattr(tile, loop)
    if isinstance(size, int):
        size = (size + 1) // 2
    else:
        axis = next((axis for axis, length in enumerate(size) if length > 1), 0)
        size = (*size[:axis], (size[axis] + 1) // 2, *size[axis + 1 :])
    return tile._replace(**{loop: size})


def _shrunk(tile: Tile, loops: Sequence[str], too_big: Callable[[Tile], bool]) -> Tile:
    for loop in loops:
        while too_big(tile) and (smaller := _halved(tile, loop)) != tile:
            tile = smaller
    return tile


def _choose_tile(geometry: Geometry, workspace_mb: float, nbytes: Callable[[Tile], int]) -> Tile:
    """Return the tile for a kernel whose temporary arrays take `nbytes(tile)`."""
    g = geometry
    # A quarter is left for NumPy's own buffers.
    budget = max(workspace_mb * 0.75 * 2**20, _SMALLEST_TILE_BYTES)
    cache = min(budget, _CACHE_BYTES)
    # In channels-last the groups lie innermost, so splitting them would break up every copy.
    outer = ("batch", "pixels", "groups") if g.channels_last else ("groups", "batch", "pixels")
    reduction = ("taps", "channels") if g.channels_last else ("channels", "taps")
    # A step is at least 1, even along a loop that is empty.
    batch, filters, channels, *pixels = (
        max(size, 1) for size in (g.batch, g.filters, g.channels, *g.result)
    )
    tile = Tile(batch, g.groups, filters, channels, g.kernel, tuple(pixels))
    tile = _shrunk(tile, outer, lambda t: nbytes(t) > cache and t.width * t.groups > _AMPLE_PIXELS)
    tile = _shrunk(tile, outer, lambda t: nbytes(t) > budget and t.width > _FEWEST_PIXELS)
    # The results must fit in half of the budget, or splitting the sum below would not be enough.
    tile = _shrunk(
        tile,
        ("groups", "filters"),
        lambda t: 2 * nbytes(t._replace(channels=1, taps=(1,) * g.rank)) > budget,
    )
    return _shrunk(tile, (*reduction, *outer), lambda t: nbytes(t) > budget)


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


class TiledOp(NumpyOp, ABC):
    """Computes one of the image, the weight and the result from the other two, tile by tile."""

    def __init__(self, problem: opreg.Problem) -> None:
        super().__init__(problem)
        self._geometry, itemsize = Geometry.of(problem), int(problem.output.dtype.itemsize)
        self._tile = _choose_tile(
            self._geometry, self.params.workspace, lambda t: self._temporary_size(t) * itemsize
        )
        self.workspace = self._temporary_size(self._tile) * itemsize

    @abstractmethod
    def _temporary_size(self, tile: Tile) -> int:
        """Return the most elements that one tile's temporary arrays hold at once."""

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
