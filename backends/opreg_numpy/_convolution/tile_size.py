"""Chooses how much of a convolution is computed in one step, to fit the cache and the workspace.

A convolution is six nested loops: over the batch, the groups, the filters, the channels, the taps
and the output's pixels. A tile is a range of each.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opreg.convolution import Geometry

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


def choose_tile(geometry: Geometry, workspace_mb: float, nbytes: Callable[[Tile], int]) -> Tile:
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
