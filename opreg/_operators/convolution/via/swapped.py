"""Slides a small image over a larger kernel, where the layer would slide the kernel over padding.

A full convolution of 300 samples with 4000 taps has 300 real terms in each sum, and 3700 zeros.
With the filters for images and the images for filters, it has only the real ones. The outputs then
come in reverse order.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from propcache import cached_property

from opreg import Op, Problem
from opreg._operators.common.activations import finish
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_size import fits, with_less_workspace
from opreg._operators.convolution.roles import resized
from opreg._operators.convolution.via.switch import bare
from opreg.extend import Array, Dispatched


def image_share(problem: Problem) -> float:
    """Return the image's size over the kernel's: the share of the products that remain."""
    g = Geometry.of(problem)
    return math.prod(g.image) / math.prod(g.kernel)


def _nbytes(problem: Problem) -> int:
    return int(math.prod(problem.output.shape) * problem.output.dtype.itemsize)


def can_swap(problem: Problem) -> bool:
    is_small = Geometry.of(problem).products > 0 and 0 < image_share(problem) <= 1
    return is_small and fits(problem, _nbytes(problem))


def swapped(problem: Problem) -> Problem:
    g = Geometry.of(problem)
    pad = []
    for size, taps, results, stride, (before, _) in zip(
        g.image, g.kernel, g.result, g.stride, g.pad, strict=True
    ):
        pad.append(((results - 1) * stride - before, size + before - taps))
    g = g._replace(batch=g.filters, filters=g.batch, image=g.kernel, kernel=g.image, pad=tuple(pad))
    inner = with_less_workspace(resized(bare(problem), g, constants=()), _nbytes(problem))
    # A transform keeps its promises about a weight's zeros, and not about an image's.
    return dataclasses.replace(inner, accuracy="strict")


def _is_finite(array: Array) -> bool:
    return math.isfinite(array.min()) and math.isfinite(array.max())


class Swapped(Op):
    def __init__(self, problem: Problem) -> None:
        self._problem, self._geometry, inner = problem, Geometry.of(problem), swapped(problem)
        self._op, self._sums = Dispatched(inner), inner.output
        self.workspace, self.nbytes = self._op.workspace + _nbytes(problem), self._op.nbytes

    @cached_property
    def _as_stated(self) -> Op:
        problem = self._problem
        return Dispatched(resized(bare(problem), self._geometry, constants=()), "numpy")

    def compute(self, out: Array, *inputs: Any) -> None:
        g, (data, weight) = self._geometry, inputs[:2]
        if _is_finite(data) and _is_finite(weight):
            sums = np.empty(self._sums.shape, self._sums.dtype)
            self._op.compute(sums, weight, data)
            backward = np.flip(g.channels_first(sums), tuple(range(2, out.ndim)))
            g.channels_first(out)[...] = backward.swapaxes(0, 1)
        else:  # the weight's padding would spread a NaN or an Inf to other outputs
            self._as_stated.compute(out, data, weight)
        finish(out, self._problem.params, *inputs[2:])
