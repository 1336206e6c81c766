"""Reads a tile's windows from the image, and adds a tile's windows back into an image.

A window is the elements that one output pixel reads, one for each tap. With a kernel of 2,
[a, b, c] has the windows [a, b] and [b, c]. Only a tile that overlaps the padding is copied.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opreg.convolution import Geometry, overlap
from opreg.extend import Array
from opreg_numpy._convolution.tiles import Step, Tile, lengths


class _TileAxis(NamedTuple):
    """One axis of a tile: tap t of pixel p reads the image at start + t * dilate + p * stride.

    A tile that overlaps the padding is copied to a small array, its patch. That is a contiguous
    stretch of the padded image or, if that would be longer, one run of pixels for each tap.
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
            source, part = overlap(self.start + run * self.dilate, step, count, size)
            if part.stop > part.start:
                yield source, slice(run * count + part.start, run * count + part.stop)

    def disjoint_slices(self, size: int) -> Iterator[tuple[slice, int | slice, int | slice]]:
        """Yield slices of the image, each with the taps and the pixels that read it.

        No element is read twice within a slice, so one `+=` can add to it. There is a slice for
        each tap, or for each pixel if those are fewer.
        """
        by_tap = self.taps <= self.pixels
        sides = (self.taps, self.dilate), (self.pixels, self.stride)
        (slices, apart), (count, step) = sides if by_tap else sides[::-1]
        for number in range(slices):
            source, part = overlap(self.start + number * apart, step, count, size)
            if part.stop > part.start:
                yield (source, number, part) if by_tap else (source, part, number)


def _axes(geometry: Geometry, step: Step) -> list[_TileAxis]:
    return [
        _TileAxis(t.start * d + p.start * s - before, t.stop - t.start, d, p.stop - p.start, s)
        for t, d, p, s, (before, _) in zip(
            step.taps, geometry.dilate, step.pixels, geometry.stride, geometry.pad, strict=True
        )
    ]


def patch_size(geometry: Geometry, tile: Tile) -> int:
    """Return the most elements that `read_windows` copies for one tile."""
    if all(max(pad) <= 0 for pad in geometry.pad):
        return 0
    axes = map(
        _TileAxis, itertools.repeat(0), tile.taps, geometry.dilate, tile.pixels, geometry.stride
    )
    return tile.batch * tile.groups * tile.channels * math.prod(a.patch_length for a in axes)


def read_windows(image: Array, geometry: Geometry, step: Step) -> Array:
    """View a step's part of the grouped image as (batch, groups, channels, *taps, *pixels)."""
    image, axes = image[step.planes], _axes(geometry, step)
    planes, whole = image.shape[:3], (slice(None),) * 3
    if all(0 <= a.start <= size - a.extent for a, size in zip(axes, geometry.image, strict=True)):
        source = image[(*whole, *(slice(axis.start, None) for axis in axes))]
        distances = [axis.image_steps for axis in axes]
    else:
        # zeros_like keeps the image's order in memory, whichever the layout.
        source = np.zeros_like(image, shape=(*planes, *(axis.patch_length for axis in axes)))
        for runs in itertools.product(*map(_TileAxis.runs, axes, geometry.image)):
            read, written = zip(*runs, strict=True)
            source[whole + written] = image[whole + read]
        distances = [axis.patch_steps for axis in axes]
    strides = [
        distance * stride
        for per_axis in zip(*distances, strict=True)
        for distance, stride in zip(per_axis, source.strides[3:], strict=True)
    ]
    shape = (*planes, *lengths(step.taps + step.pixels))
    return as_strided(source, shape, (*source.strides[:3], *strides), writeable=False)


def add_windows(image: Array, windows: Array, geometry: Geometry, step: Step) -> None:
    """Add `windows` to the elements that `read_windows` would read them from, padding aside."""
    image, rank, whole = image[step.planes], geometry.rank, (slice(None),) * 3
    # With each axis's taps beside its pixels, picking from either leaves the image's order.
    windows = windows.transpose(
        0, 1, 2, *(3 + axis + at for axis in range(rank) for at in (0, rank))
    )
    disjoint_slices = map(_TileAxis.disjoint_slices, _axes(geometry, step), geometry.image)
    for picked in itertools.product(*disjoint_slices):
        target = image[whole + tuple(part[0] for part in picked)]
        target += windows[whole + tuple(index for part in picked for index in part[1:])]
