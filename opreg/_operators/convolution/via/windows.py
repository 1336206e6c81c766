"""Runs a layer with very few outputs as a 1x1 layer on a copy of its windows.

Two outputs of a large kernel read each weight twice, so packing the weight would take longer than
the sums. The windows are small by comparison, and are gathered in the order of the weight.
"""

import math

import numpy as np

from opreg import Op, Problem
from opreg._operators.common.windows import overlap
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_size import fits, with_less_workspace
from opreg._operators.convolution.roles import resized
from opreg.extend import Adapter, Array, Dispatched

_MOST_PIXELS = 8
_FEWEST_FILTERS_PER_PIXEL = 8  # gathering an element takes as long as several products
_FEWEST_WEIGHTS = 1 << 16
_UNREAD_FOR_EACH = 64


def _sizes(g: Geometry) -> tuple[int, int]:
    """Return the number of windows, and the elements of each."""
    return g.batch * math.prod(g.result), g.channels * math.prod(g.kernel)


def _nbytes(problem: Problem) -> int:
    g = Geometry.of(problem)
    pixels, depth = _sizes(g)
    return int(pixels * (2 * depth + 2 * g.filters) * problem.output.dtype.itemsize)


def has_few_windows(problem: Problem) -> bool:
    g = Geometry.of(problem)
    pixels, _ = _sizes(g)
    is_few = 0 < pixels <= _MOST_PIXELS
    return is_few and math.prod(g.kernel) > 1 and g.products > 0 and fits(problem, _nbytes(problem))


def repays_gathering(problem: Problem) -> bool:
    """Say whether it spares packing a large weight, or copying an image that is little read."""
    g = Geometry.of(problem)
    pixels, depth = _sizes(g)
    is_large = g.filters * depth >= _FEWEST_WEIGHTS
    is_fresh = "weight" not in problem.constants
    elements = math.prod(problem.inputs["data"].shape)
    is_little_read = elements >= max(_FEWEST_WEIGHTS, _UNREAD_FOR_EACH * pixels * depth)
    has_many_filters = g.filters >= _FEWEST_FILTERS_PER_PIXEL * pixels
    return is_fresh and (is_little_read or (is_large and has_many_filters))


def with_one_tap(problem: Problem) -> Problem:
    g = Geometry.of(problem)
    pixels, depth = _sizes(g)
    line = g._replace(batch=1, channels=depth, image=(pixels,), result=(pixels,), pad=((0, 0),))
    line = line._replace(
        kernel=(1,), stride=(1,), dilate=(1,), data_dilate=(1,), channels_last=True
    )
    return with_less_workspace(resized(problem, line), _nbytes(problem))


def _overlap(g: Geometry, axis: int, output: int) -> tuple[slice, slice]:
    """Return the elements that one window reads, and the taps that meet them."""
    start = output * g.stride[axis] - g.pad[axis][0]
    return overlap(start, g.dilate[axis], g.kernel[axis], g.image[axis])


def on_windows(problem: Problem) -> Op:
    inner = with_one_tap(problem)
    return _OnWindows(problem, inner, Dispatched(inner))


class _OnWindows(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = g = Geometry.of(outer)
        self._windows = [
            list(zip(*(_overlap(g, axis, at) for axis, at in enumerate(pixel)), strict=True))
            for pixel in np.ndindex(g.result)
        ]
        self.workspace += _nbytes(outer)
        if "data" in outer.constants:  # it is packed as windows, which vary with the weight
            self.packing = self.packing, g.kernel, g.pad

    def _channels_last(self, array: Array) -> Array:
        return array if self._geometry.channels_last else np.moveaxis(array, 1, -1)

    def convert(self, name: str, array: Array) -> Array:
        if name == "residual":
            array = self._channels_last(array)
        elif name == "data":
            g = self._geometry
            images = g.channels_first(array)
            shape = (g.batch, len(self._windows), *self.outer.inputs["weight"].shape[1:])
            array = np.zeros(shape, array.dtype)
            for number, (elements, taps) in enumerate(self._windows):
                g.channels_first(array[:, number])[..., *taps] = images[..., *elements]
        return array

    def restore(self, result: Array, out: Array) -> None:
        target = self._channels_last(out)
        target[...] = result.reshape(target.shape)
