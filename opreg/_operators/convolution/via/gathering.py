"""Runs a layer with very few outputs as a 1x1 layer on a copy of its windows.

Two outputs of a large kernel read each weight twice, so packing the weight would take longer than
the sums. The windows are small by comparison, and are gathered in the order of the weight.
"""

import math

import numpy as np

import opreg
from opreg import Op, Problem, TensorSpec
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg._operators.convolution.rewrites.piece_size import fits, with_less_workspace
from opreg.extend import Array, Dispatched

_MOST_PIXELS = 8
_FEWEST_FILTERS_PER_PIXEL = 8  # gathering an element takes as long as several products
_FEWEST_WEIGHTS = 1 << 16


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


def has_large_fresh_weight(problem: Problem) -> bool:
    g = Geometry.of(problem)
    pixels, depth = _sizes(g)
    is_large = g.filters * depth >= _FEWEST_WEIGHTS
    is_fresh = "weight" not in problem.constants
    return is_fresh and is_large and g.filters >= _FEWEST_FILTERS_PER_PIXEL * pixels


def _restate(problem: Problem) -> Problem:
    g = Geometry.of(problem)
    pixels, depth = _sizes(g)
    shapes = {
        "data": (1, pixels, depth),
        "weight": (g.filters, 1, depth),
        "bias": (g.filters,),
        "residual": (1, pixels, g.filters),
    }
    inputs = {name: TensorSpec(shapes[name], spec.dtype) for name, spec in problem.inputs.items()}
    params = {"kernel": 1, "stride": 1, "dilate": 1, "data_dilate": 1, "pad": 0}
    inner = opreg.restate(problem, inputs=inputs, params=params | {"layout": "channels_last"})
    return with_less_workspace(inner, _nbytes(problem))


def _overlap(g: Geometry, axis: int, output: int) -> tuple[slice, slice]:
    """Return the taps of one window that meet data, and the elements that they read."""
    start, step = output * g.stride[axis] - g.pad[axis][0], g.dilate[axis]
    first = max(0, -(start // step))
    stop = max(first, min(g.kernel[axis], -((start - g.image[axis]) // step)))
    return slice(first, stop), slice(start + first * step, start + stop * step, step)


class _Gathered(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = g = Geometry.of(outer)
        self._windows = [
            list(zip(*(_overlap(g, axis, at) for axis, at in enumerate(pixel)), strict=True))
            for pixel in np.ndindex(g.result)
        ]
        self.workspace += _nbytes(outer)
        if "data" in outer.constants:  # it is packed as windows, which vary with the weight
            self.packing = op.packing, g.kernel, g.pad

    def _channels_last(self, array: Array) -> Array:
        return array if self._geometry.channels_last else np.moveaxis(array, 1, -1)

    def convert(self, name: str, array: Array) -> Array:
        if name == "residual":
            array = self._channels_last(array)
        elif name == "data":
            g, images = self._geometry, self.channels_first(array)
            shape = (g.batch, len(self._windows), *self.outer.inputs["weight"].shape[1:])
            array = np.zeros(shape, array.dtype)
            for number, (taps, elements) in enumerate(self._windows):
                self.channels_first(array[:, number])[..., *taps] = images[..., *elements]
        return array.reshape(self.inner.inputs[name].shape)

    def finish(self, result: Array, out: Array) -> None:
        target = self._channels_last(out)
        target[...] = result.reshape(target.shape)


def on_windows(problem: Problem) -> Op:
    inner = _restate(problem)
    return _Gathered(problem, inner, Dispatched(inner))
