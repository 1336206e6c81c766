"""Reads what a box of taps sees from a box of output pixels, padding only that much; and the
adjoint, which adds such windows back into the image.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from opreg.convolution import Geometry
from opreg_numpy._tiling import Box, Tile, lengths

Array = NDArray[Any]


def channels_second(array: Array, geometry: Geometry) -> Array:
    """View an image, a weight or a result of either layout as channels-first."""
    if geometry.channels_last:
        return array.transpose(0, -1, *range(1, array.ndim - 1))
    return array


def in_groups(array: Array, axis: int, groups: int) -> Array:
    """View one axis as (groups, members)."""
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _overlap(start: int, step: int, count: int, size: int) -> tuple[slice, slice] | None:
    """Of `count` positions, slice those that lie in an axis: out of the axis, and out of them."""
    first, stop = max(0, -(start // step)), min(count, -((start - size) // step))
    if first >= stop:
        return None
    return slice(start + first * step, start + (stop - 1) * step + 1, step), slice(first, stop)


class _Axis(NamedTuple):
    """One axis of a tile: tap t of pixel p reads the image at start + t * dilate + p * stride.

    A tile that reaches into the padding is copied to a patch. That is a stretch of the padded
    image, or, where most of the stretch would go unread, one run of pixels for each tap.
    """

    start: int
    taps: int
    dilate: int
    pixels: int
    stride: int

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilate + (self.pixels - 1) * self.stride + 1

    @property
    def patch_length(self) -> int:
        return min(self.extent, self.taps * self.pixels)

    @property
    def image_steps(self) -> tuple[int, int]:
        """The distances between taps and between pixels. An unused one could overflow a stride."""
        return self.dilate * (self.taps > 1), self.stride * (self.pixels > 1)

    @property
    def patch_steps(self) -> tuple[int, int]:
        return self.image_steps if self.patch_length == self.extent else (self.pixels, 1)

    def runs(self, size: int) -> Iterator[tuple[slice, slice]]:
        """Yield each slice of the image that the patch holds, and its slice of the patch."""
        is_stretch = self.patch_length == self.extent
        count, step = (self.extent, 1) if is_stretch else (self.pixels, self.stride)
        for run in range(1 if is_stretch else self.taps):
            if found := _overlap(self.start + run * self.dilate, step, count, size):
                source, part = found
                yield source, slice(run * count + part.start, run * count + part.stop)

    def strands(self, size: int) -> Iterator[tuple[slice, int | slice, int | slice]]:
        """Yield slices of the image, each with the taps and the pixels that read it once.

        That is a run of pixels for each tap, or a run of taps for each pixel if those are fewer.
        """
        if self.taps <= self.pixels:
            for tap in range(self.taps):
                if found := _overlap(
                    self.start + tap * self.dilate, self.stride, self.pixels, size
                ):
                    yield found[0], tap, found[1]
        else:
            for pixel in range(self.pixels):
                if found := _overlap(
                    self.start + pixel * self.stride, self.dilate, self.taps, size
                ):
                    yield found[0], found[1], pixel


def _axes(geometry: Geometry, taps: Box, pixels: Box) -> list[_Axis]:
    return [
        _Axis(t.start * d + p.start * s - before, t.stop - t.start, d, p.stop - p.start, s)
        for t, d, p, s, (before, _) in zip(
            taps, geometry.dilate, pixels, geometry.stride, geometry.pad, strict=True
        )
    ]


def patch_size(geometry: Geometry, tile: Tile) -> int:
    """Return the most elements that `windows` copies for one tile."""
    if all(max(pad) <= 0 for pad in geometry.pad):
        return 0
    axes = map(_Axis, itertools.repeat(0), tile.taps, geometry.dilate, tile.pixels, geometry.stride)
    return tile.batch * tile.groups * tile.channels * math.prod(a.patch_length for a in axes)


def windows(image: Array, geometry: Geometry, taps: Box, pixels: Box) -> Array:
    """View (batch, groups, channels, *spatial) as (batch, groups, channels, *taps, *pixels)."""
    axes = _axes(geometry, taps, pixels)
    planes, whole = image.shape[:3], (slice(None),) * 3
    if all(0 <= a.start <= size - a.extent for a, size in zip(axes, geometry.image, strict=True)):
        source = image[(*whole, *(slice(axis.start, None) for axis in axes))]
        steps = [axis.image_steps for axis in axes]
    else:
        # zeros_like keeps the image's order in memory, whichever the layout.
        source = np.zeros_like(image, shape=(*planes, *(axis.patch_length for axis in axes)))
        for runs in itertools.product(*map(_Axis.runs, axes, geometry.image)):
            read, written = zip(*runs, strict=True)
            source[whole + written] = image[whole + read]
        steps = [axis.patch_steps for axis in axes]
    strides = [
        step * stride
        for per_axis in zip(*steps, strict=True)
        for step, stride in zip(per_axis, source.strides[3:], strict=True)
    ]
    shape = (*planes, *lengths(taps), *lengths(pixels))
    return as_strided(source, shape, (*source.strides[:3], *strides), writeable=False)


def add_windows(image: Array, seen: Array, geometry: Geometry, taps: Box, pixels: Box) -> None:
    """Add each element of `seen` to the one that `windows` reads for it, unless that is padding."""
    rank, whole = geometry.rank, (slice(None),) * 3
    # With each axis's taps beside its pixels, picking from either leaves the image's order.
    seen = seen.transpose(0, 1, 2, *(3 + axis + at for axis in range(rank) for at in (0, rank)))
    strands = map(_Axis.strands, _axes(geometry, taps, pixels), geometry.image)
    for strand in itertools.product(*strands):
        target = image[whole + tuple(part[0] for part in strand)]
        target += seen[whole + tuple(index for part in strand for index in part[1:])]
