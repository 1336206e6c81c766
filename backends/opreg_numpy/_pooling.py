"""Pooling and its derivatives on strided slices of the data, with nothing padded.

A tap is one place in the window. Over all the windows it reads one strided slice, so the loops run
over taps, and not over pixels. Where an axis has fewer windows than taps, they run over windows.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opreg
from opreg.extend import Array
from opreg.pooling import Geometry

Index = tuple[Any, ...]

# A running sum loses a digit for every hundredfold, so more terms are added in double precision.
_MAX_SINGLE_TERMS = 256
_SLIDE_PASSES = 32  # about what summing all the windows of an axis by doubling takes
_SLIDE_COPIES = 12  # of the data: three lines, each up to four times as long as its own


class _Axis:
    """The windows on one spatial axis.

    Attributes:
        size: Where the data ends, or where a negative pad crops it.
        taps: The taps between the first and the last that meet the data.
    """

    def __init__(self, geometry: Geometry, axis: int) -> None:
        self._before, self._after = geometry.pad[axis]
        self._stride, self._dilate = geometry.stride[axis], geometry.dilate[axis]
        self._kernel, self.outputs = geometry.kernel[axis], geometry.result[axis]
        self.size = geometry.image[axis] + min(self._after, 0)
        last_start = (self.outputs - 1) * self._stride - self._before
        self.taps = range(
            self._taps_below(0, last_start), self._taps_below(self.size, -self._before)
        )

    def _taps_below(self, position: int, start: int) -> int:
        return min(max(-((start - position) // self._dilate), 0), self._kernel)

    def by_tap(self) -> Iterator[tuple[slice, slice]]:
        """For each tap, yield the outputs in which it meets data, and the elements it reads."""
        stride = self._stride
        for tap in self.taps:
            offset = tap * self._dilate - self._before
            first = max(-(offset // stride), 0)
            stop = min((self.size - 1 - offset) // stride + 1, self.outputs)
            if first < stop:
                reads = slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)
                yield slice(first, stop), reads

    def by_window(self) -> Iterator[tuple[slice, slice]]:
        """For each window that meets data, yield its output, and the elements it reads."""
        for output in range(self.outputs):
            start, step = output * self._stride - self._before, self._dilate
            first, stop = self._taps_below(0, start), self._taps_below(self.size, start)
            if first < stop:
                reads = slice(start + first * step, start + (stop - 1) * step + 1, step)
                yield slice(output, output + 1), reads

    def shorter_loop(self) -> Iterator[tuple[slice, slice]]:
        return self.by_window() if self.outputs < len(self.taps) else self.by_tap()

    @property
    def is_long(self) -> bool:
        """Whether so many long windows overlap that `_slide` is quicker than either loop."""
        taps = len(self.taps)
        return taps > _MAX_SINGLE_TERMS and self.outputs * taps > _SLIDE_PASSES * self._covered

    @property
    def _reach(self) -> int:
        return (len(self.taps) - 1) * self._dilate

    @property
    def _covered(self) -> int:
        """The length that the live taps of all the windows cover, padding included."""
        return (self.outputs - 1) * self._stride + self._reach + 1

    def _shared(self) -> tuple[slice, slice]:
        """Return the elements that are covered, and their places in that length."""
        start = self.taps.start * self._dilate - self._before
        first, stop = max(start, 0), min(start + self._covered, self.size)
        return slice(first, stop), slice(first - start, stop - start)

    def _slide(self, line: Array) -> Array:
        """Sum every window along the first axis, from runs of 1, 2, 4 and so on of its taps."""
        count, taps, done = len(line) - self._reach, len(self.taps), 0
        total = np.zeros_like(line[:count])
        for run in (1 << bit for bit in range(taps.bit_length())):
            if run > 1:
                half = run // 2 * self._dilate
                line = line[:-half] + line[half:]
            if taps & run:
                total += line[done * self._dilate :][:count]
                done += run
        return total

    def sum_long(self, source: Array, target: Array) -> None:
        """Give the target each window's sum. Both have this axis first."""
        elements, places = self._shared()
        line = np.zeros_like(target, shape=(self._covered, *target.shape[1:]))
        line[places] = source[elements]
        target[...] = self._slide(line)[:: self._stride]

    def spread_long(self, source: Array, target: Array) -> None:
        """Do the adjoint of `sum_long`."""
        elements, places = self._shared()
        line = np.zeros_like(target, shape=(self._covered + self._reach, *target.shape[1:]))
        line[self._reach : self._covered : self._stride] = source
        target[elements] = self._slide(line)[places]

    def counts(self, include_pad: bool) -> Array:
        """Return how many taps each window's average counts."""
        starts = np.arange(self.outputs) * self._stride - self._before
        end = self.size + max(self._after, 0) * include_pad

        def taps_below(position: int) -> Array:
            return np.clip(-((starts - position) // self._dilate), 0, self._kernel)

        return taps_below(end) - (0 if include_pad else taps_below(0))


class _Windows(opreg.Op):
    """What the three operators share. `fill` sees channels-first views of the arrays."""

    def __init__(self, problem: opreg.Problem) -> None:
        self.geometry = geometry = Geometry.of(problem)
        self.axes = [_Axis(geometry, axis) for axis in range(geometry.rank)]
        self.pool_type = problem.params.pool_type
        self._include_pad = problem.params.count_include_pad
        self.sum_dtype = _sum_dtype(problem.output.dtype, max(len(a.taps) for a in self.axes))
        copies = 2 + _SLIDE_COPIES * any(axis.is_long for axis in self.axes)
        self.workspace = copies * math.prod(problem.inputs["data"].shape) * self.sum_dtype.itemsize

    def fill(self, out: Array, *inputs: Array) -> None:
        raise NotImplementedError

    def compute(self, out: Array, *inputs: Any) -> None:
        channel_axis = -1 if self.geometry.channels_last else 1
        with np.errstate(all="ignore"):
            self.fill(*(np.moveaxis(array, channel_axis, 1) for array in (out, *inputs)))

    def divisors(self) -> Array:
        dtype = np.finfo(self.sum_dtype).dtype
        counts = (axis.counts(self._include_pad).astype(dtype) for axis in self.axes)
        return functools.reduce(np.multiply.outer, counts)

    def pooled(self, array: Array) -> Array:
        """Return each window's maximum or sum. Both can be taken one axis at a time."""
        combine: np.ufunc = np.add
        start, dtype = 0, self.sum_dtype
        if self.pool_type == "max":
            dtype = array.dtype if array.dtype.kind in "biu" else _sum_dtype(array.dtype, 1)
            combine, start = np.maximum, _lowest(dtype)
        for at, axis in enumerate(self.axes, start=2):
            folded = _filled_like(array, at, axis.outputs, start, dtype)
            if axis.is_long and combine is np.add:
                axis.sum_long(np.moveaxis(array, at, 0), np.moveaxis(folded, at, 0))
                array = folded
                continue
            if len(axis.taps) > _MAX_SINGLE_TERMS:
                array = array.astype(dtype, copy=False)  # once, and not for each tap
            for outputs, reads in axis.shorter_loop():
                target, values = folded[_along(at, outputs)], array[_along(at, reads)]
                if values.shape == target.shape:
                    combine(target, values, out=target)
                else:
                    combine.reduce(values, at, dtype, target, keepdims=True)
            array = folded
        return array

    def winners(self, data: Array) -> Iterator[tuple[Index, Index, Array]]:
        """For each tap, yield its outputs, its elements, and where it is the first maximum."""
        peaks = self.pooled(data)
        unclaimed = np.ones_like(peaks, bool)
        for tap in itertools.product(*(axis.by_tap() for axis in self.axes)):
            outputs, reads = ((..., *slices) for slices in zip(*tap, strict=True))
            values = data[reads]
            wins = unclaimed[outputs] & ((values == peaks[outputs]) | (values != values))
            unclaimed[outputs] ^= wins
            yield outputs, reads, wins


class Forward(_Windows):
    def fill(self, out: Array, *inputs: Array) -> None:
        pooled = self.pooled(inputs[0])
        out[...] = pooled / self.divisors() if self.pool_type == "avg" else pooled


class Backward(_Windows):
    def fill(self, out: Array, *inputs: Array) -> None:
        grad, data = inputs
        if self.pool_type != "max":
            out[...] = self._spread(grad / self.divisors() if self.pool_type == "avg" else grad)
        elif self.geometry.is_whole:
            out[...] = 0
            out[_places_of_maxima(data)] = grad
        else:
            total = np.zeros_like(out, self.sum_dtype)
            for outputs, reads, wins in self.winners(data):
                total[reads] += np.where(wins, grad[outputs], 0)
            out[...] = total

    def _spread(self, array: Array) -> Array:
        """Add each output to all the elements of its window, one axis at a time."""
        for at, axis in reversed(list(enumerate(self.axes, start=2))):
            spread = _filled_like(array, at, self.geometry.image[at - 2], 0, self.sum_dtype)
            if axis.is_long:
                axis.spread_long(np.moveaxis(array, at, 0), np.moveaxis(spread, at, 0))
            else:
                for outputs, reads in axis.shorter_loop():
                    spread[_along(at, reads)] += array[_along(at, outputs)]
            array = spread
        return array


class Tangent(_Windows):
    def fill(self, out: Array, *inputs: Array) -> None:
        tangent, data = inputs
        if self.geometry.is_whole:
            out[...] = tangent[_places_of_maxima(data)]
            return
        out[...] = 0
        for outputs, reads, wins in self.winners(data):
            np.copyto(out[outputs], tangent[reads], where=wins)


def _places_of_maxima(data: Array) -> Index:
    """Index the first NaN or the first maximum of each whole image, in the shape of the result."""
    (batch, channels), image = data.shape[:2], data.shape[2:]
    ones = (1,) * len(image)
    flat = data.reshape(batch, channels, math.prod(image))
    if flat.dtype.kind not in "biuf":  # bfloat16's own argmax may pass over a NaN
        flat = flat.astype(np.float32)
    planes = np.indices((batch, channels, *ones), sparse=True)[:2]
    return (*planes, *np.unravel_index(flat.argmax(2).reshape(batch, channels, *ones), image))


def _along(axis: int, part: slice) -> Index:
    return (*[slice(None)] * axis, part)


def _filled_like(array: Array, axis: int, size: int, value: Any, dtype: np.dtype[Any]) -> Array:
    """Make an array with another size on one axis, whose axes lie in the same order in memory."""
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    return np.full_like(array, value, dtype, shape=shape)


def _sum_dtype(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    if dtype.kind in "biu":
        return np.dtype(np.int64)
    return np.promote_types(dtype, np.float32 if terms <= _MAX_SINGLE_TERMS else np.float64)


def _lowest(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        return False
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf
