"""Pooling and its derivatives, on the windows of one tile at a time."""

import math
from collections.abc import Iterator
from typing import Any

from opreg import Device, Problem
from opreg.extend import boxes
from opreg.pooling import Geometry
from opreg_array_api._functions import clip, divide
from opreg_array_api._op import USUAL_BYTES, Sizes, in_tiles, lengths, sum_dtype, tile_within
from opreg_array_api._windows import INDEX_BYTES, Windows, patch_lengths

Box = tuple[slice, ...]
_WINDOW_BYTES = 40  # for each element of a tile's windows: its copies, its marks and its number


def _cropped(problem: Problem) -> Geometry:
    """A window that reaches past a negative pad reads nothing there."""
    g = Geometry.of(problem)
    sizes = zip(g.image, g.pad, strict=True)
    return g._replace(image=tuple(max(size + min(after, 0), 0) for size, (_, after) in sizes))


def _live_taps(g: Geometry) -> list[slice]:
    """Leave out the taps that meet padding in every window."""
    found = []
    for size, taps, count, stride, dilate, (before, _) in zip(
        g.image, g.kernel, g.result, g.stride, g.dilate, g.pad, strict=True
    ):
        first = min(max(-(((count - 1) * stride - before) // dilate), 0), taps - 1)
        found.append(slice(first, max(min(-((-before - size) // dilate), taps), first + 1)))
    return found


def _tile_of(g: Geometry) -> Sizes:
    """Return a tile's images, its results on each axis, and its channels."""
    taps = lengths(_live_taps(g))

    def nbytes(pixels: Sizes, channels: Sizes) -> int:
        reads = map(math.prod, zip((1, *taps), pixels, strict=True))
        largest = math.prod(map(max, patch_lengths(g, taps, pixels), reads))
        return int(largest * (channels[0] * _WINDOW_BYTES + INDEX_BYTES))

    pixels, channels = tile_within(USUAL_BYTES, [(g.batch, *g.result), (g.channels,)], nbytes)
    return (*pixels, *channels)


def _is_one_tile(problem: Problem) -> bool:
    g = _cropped(problem)
    return _tile_of(g) == (g.batch, *g.result, g.channels)


class _Pool:
    """The windows of one call. It sees each array as (channels, batch, *spatial)."""

    def __init__(self, device: Device, problem: Problem) -> None:
        self._device, self._params, self._dtype = device, problem.params, problem.output.dtype
        self._whole = g = Geometry.of(problem)
        self._geometry = _cropped(problem)
        self.windows = Windows(device, self._geometry)
        self._order = (
            (g.rank + 1, *range(g.rank + 1)) if g.channels_last else (1, 0, *range(2, g.rank + 2))
        )

    def arranged(self, array: Any) -> Any:
        return self._device.permute(array, self._order)

    def laid_out(self, array: Any) -> Any:
        return self._device.permute(array, map(self._order.index, range(array.ndim)))

    def tiles(self) -> Iterator[Box]:
        """Move the windows to each tile in turn, and yield its box of the result."""
        g, taps = self._geometry, _live_taps(self._geometry)
        for *box, planes in boxes((g.batch, *g.result, g.channels), _tile_of(g)):
            self.windows.move_to(taps, box)
            yield planes, *box

    def divisors(self, box: Box) -> Any:
        """Return how many taps each window's average counts."""
        device, g, total = self._device, self._whole, 1
        for axis, at in enumerate(box[2:]):
            (before, after), taps, dilate = g.pad[axis], g.kernel[axis], g.dilate[axis]
            starts = (device.arange(at.stop - at.start) + at.start) * g.stride[axis] - before
            is_padded = self._params.count_include_pad
            end = g.image[axis] + (after if is_padded else min(after, 0))
            counts = clip(device.xp, -((starts - end) // dilate), 0, taps)
            if not is_padded:
                counts = clip(
                    device.xp, counts - clip(device.xp, -(starts // dilate), 0, taps), 0, None
                )
            column = device.reshape(counts, (-1, *[1] * (g.rank - axis - 1)))
            total = total * device.astype(column, self._dtype)
        return total

    def winners(self, data: Any) -> Any:
        """Mark each window's first NaN, or else its first maximum."""
        device, xp = self._device, self._device.xp
        wide = sum_dtype(device.dtype_of(data))
        values = device.astype(self.windows.read(data, -math.inf), wide)
        is_peak = (values == xp.max(values, axis=1, keepdims=True)) | xp.isnan(values)
        numbers = device.arange(self.windows.taps)[:, None]
        places = xp.where(is_peak & self.windows.is_data(), numbers, self.windows.taps)
        return numbers == xp.min(places, axis=1, keepdims=True)


def _of_whole_images(device: Device, problem: Problem, data: Any) -> Any:
    g, kind = Geometry.of(problem), problem.params.pool_type
    axes = tuple(range(1, 1 + g.rank) if g.channels_last else range(2, 2 + g.rank))
    total = (device.xp.max if kind == "max" else device.xp.sum)(data, axis=axes, keepdims=True)
    return divide(device, total, math.prod(g.image)) if kind == "avg" else total


@in_tiles(_is_one_tile)
def forward(device: Device, problem: Problem, out: Any, data: Any) -> Any:
    if Geometry.of(problem).is_whole:
        return device.put(out, (...,), _of_whole_images(device, problem, data))
    pool, xp, kind = _Pool(device, problem), device.xp, problem.params.pool_type
    data, total = pool.arranged(data), pool.arranged(out)
    reduce, fill = (xp.max, -math.inf) if kind == "max" else (xp.sum, 0)
    for box in pool.tiles():
        pooled = reduce(pool.windows.read(device.part(data, box[0]), fill), axis=1)
        pooled = device.reshape(pooled, lengths(box))
        pooled = divide(device, pooled, pool.divisors(box)) if kind == "avg" else pooled
        total = device.put(total, box, pooled)
    return pool.laid_out(total)


@in_tiles(_is_one_tile)
def backward(device: Device, problem: Problem, out: Any, grad: Any, data: Any) -> Any:
    pool, xp, kind = _Pool(device, problem), device.xp, problem.params.pool_type
    grad, data, total = map(pool.arranged, (grad, data, device.put(out, (...,), 0)))
    for box in pool.tiles():
        shares = device.part(grad, *box)
        shares = divide(device, shares, pool.divisors(box)) if kind == "avg" else shares
        shares = device.reshape(shares, (shares.shape[0], 1, -1))
        if kind == "max":
            shares = xp.where(pool.winners(device.part(data, box[0])), shares, 0)
        shape = (shares.shape[0], pool.windows.taps, pool.windows.pixels)
        total = pool.windows.add(total, box[:1], xp.broadcast_to(shares, shape))
    return pool.laid_out(total)


@in_tiles(_is_one_tile)
def tangent(device: Device, problem: Problem, out: Any, change: Any, data: Any) -> Any:
    pool, xp, wide = _Pool(device, problem), device.xp, sum_dtype(problem.output.dtype)
    change, data, total = map(pool.arranged, (change, data, out))
    for box in pool.tiles():
        changes = device.astype(pool.windows.read(device.part(change, box[0])), wide)
        picked = xp.sum(xp.where(pool.winners(device.part(data, box[0])), changes, 0), axis=1)
        total = device.put(total, box, device.reshape(picked, lengths(box)))
    return pool.laid_out(total)
