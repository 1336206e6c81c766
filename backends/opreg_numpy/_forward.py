"""Convolution, one tile of windows at a time."""

import math
from abc import ABC, abstractmethod

import numpy as np

import opreg
from opreg.convolution import Geometry
from opreg_numpy._blas import blas_threads
from opreg_numpy._tiling import Box, Tile, boxes, choose_tile
from opreg_numpy._windows import Array, channels_second, in_groups, patch_size, windows


class _Tiled(opreg.Op, ABC):
    """The loops over tiles. A subclass sums the products within one."""

    def __init__(self, problem: opreg.Problem) -> None:
        self._geometry = Geometry.of(problem)
        self._activation = problem.params.activation
        self._itemsize: int = problem.output.dtype.itemsize
        self._tile = choose_tile(self._geometry, problem.params.workspace, self._tile_bytes)
        self.workspace = self._tile_bytes(self._tile)

    @abstractmethod
    def _sum(self, seen: Array, weight: Array) -> Array:
        """Return (batch, groups, filters, *pixels) as a fresh array.

        Args:
            seen: (batch, groups, channels, *taps, *pixels), from `windows`.
            weight: (groups, filters, channels, *taps).
        """

    def _tile_bytes(self, tile: Tile) -> int:
        sums = tile.groups * tile.filters * tile.width
        return (patch_size(self._geometry, tile) + sums) * self._itemsize

    def compute(self, out: Array, *inputs: Array) -> None:
        g, tile = self._geometry, self._tile
        data, weight, bias = inputs[0], inputs[1], inputs[2] if len(inputs) > 2 else None
        image = in_groups(channels_second(data, g), 1, g.groups)
        result = in_groups(channels_second(out, g), 1, g.groups)
        weight = in_groups(channels_second(weight, g), 0, g.groups)
        if bias is not None:
            bias = bias.reshape(g.groups, g.filters, *(1,) * g.rank)
        # A tile of the result stays in cache from its first partial sum to its activation.
        with np.errstate(all="ignore"):
            for box in boxes(result.shape, (tile.batch, tile.groups, tile.filters, *tile.pixels)):
                images, filters, target = box[:2], box[1:3], result[box]
                self._fill(target, image[images], weight[filters], box[3:])
                if bias is not None:
                    target += bias[filters]
                if self._activation == "relu":
                    np.maximum(target, 0, out=target)
                elif self._activation == "relu6":
                    np.clip(target, 0, 6, out=target)

    def _fill(self, target: Array, image: Array, weight: Array, pixels: Box) -> None:
        g, tile, every = self._geometry, self._tile, (slice(None),) * 2
        if g.channels == 0:
            target[...] = 0
        for index, terms in enumerate(boxes(weight.shape[2:], (tile.channels, *tile.taps))):
            seen = windows(image[every + terms[:1]], g, terms[1:], pixels)
            if index == 0:
                target[...] = self._sum(seen, weight[every + terms])
            else:
                target += self._sum(seen, weight[every + terms])
            del seen  # or its patch would still be held while the next is made


class Im2col(_Tiled):
    """Copies a tile's windows into a matrix, and multiplies it by the weights."""

    def __init__(self, problem: opreg.Problem) -> None:
        super().__init__(problem)
        self._threads = problem.num_threads

    @property
    def _has_channel_runs(self) -> bool:
        return self._geometry.channels_last and self._geometry.channels > 1

    def _is_matrix_already(self, tile: Tile) -> bool:
        """Say whether the windows are just the image's pixels, in an order that BLAS can read."""
        g = self._geometry
        is_pointwise = {*g.kernel, *g.stride} == {1} and set(g.pad) == {(0, 0)}
        return is_pointwise and (self._has_channel_runs if g.channels_last else tile.batch == 1)

    def _tile_bytes(self, tile: Tile) -> int:
        columns = 0 if self._is_matrix_already(tile) else tile.groups * tile.depth * tile.width
        return super()._tile_bytes(tile) + columns * self._itemsize

    def compute(self, out: Array, *inputs: Array) -> None:
        tile = self._tile
        with blas_threads(self._threads, tile.filters * tile.depth * tile.width):
            super().compute(out, *inputs)

    def _sum(self, seen: Array, weight: Array) -> Array:
        rank = self._geometry.rank
        taps, pixels = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
        groups, filters = weight.shape[:2]
        depth, images = math.prod(weight.shape[2:]), (len(seen), *seen.shape[-rank:])
        # Either way, the copy moves whole runs: of channels, or else of pixels.
        if self._has_channel_runs:
            rows = self._matrix(seen.transpose(1, 0, *pixels, *taps, 2), (groups, -1, depth))
            weight = weight.transpose(0, *taps, 2, 1).reshape(groups, depth, filters)
            sums = _product(rows, weight).reshape(groups, *images, filters)
            return sums.transpose(1, 0, -1, *range(2, 2 + rank))
        columns = self._matrix(seen.transpose(1, 2, *taps, 0, *pixels), (groups, depth, -1))
        sums = _product(weight.reshape(groups, filters, depth), columns)
        return sums.reshape(groups, filters, *images).transpose(2, 0, 1, *range(3, 3 + rank))

    def _matrix(self, seen: Array, shape: tuple[int, int, int]) -> Array:
        # A reshape alone might give a view with overlapping rows, which BLAS cannot read.
        is_ready = self._is_matrix_already(self._tile)
        return (seen if is_ready else np.ascontiguousarray(seen)).reshape(shape)


def _product(left: Array, right: Array) -> Array:
    # BLAS has no integers, and einsum's loop for them is faster than matmul's.
    is_integer = left.dtype.kind == "i"
    product: Array = np.einsum("gik,gkj->gij", left, right) if is_integer else left @ right
    return product


class Depthwise(_Tiled):
    """Sums straight from the windows. With one filter to a channel, a copy would be read once."""

    def _tile_bytes(self, tile: Tile) -> int:
        return super()._tile_bytes(tile) + tile.groups * tile.filters * tile.depth * self._itemsize

    def _sum(self, seen: Array, weight: Array) -> Array:
        rank = self._geometry.rank
        taps, pixels = "ABCDEF"[:rank], "UVWXYZ"[:rank]
        # With the groups innermost, the sum runs in vectors along channels-last data.
        weight = np.ascontiguousarray(weight.transpose(1, 2, *range(3, 3 + rank), 0))
        sums: Array = np.einsum(f"ngc{taps}{pixels},fc{taps}g->ngf{pixels}", seen, weight)
        return sums
