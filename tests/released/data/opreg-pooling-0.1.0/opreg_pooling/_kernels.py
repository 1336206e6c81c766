"""NumPy kernels. Each factory plans for one problem, and returns a function of the inputs.

A tap is one place in the window. It reads a strided slice of the data, so the loops run over
taps, never over pixels, and nothing is padded.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opreg

Array = NDArray[Any]


class Windows:
    """The windows of one problem."""

    def __init__(self, problem: opreg.Problem) -> None:
        params, sizes = problem.params, problem.inputs["data"].shape[2:]
        self.is_max = params.pool_type == "max"
        self.dtype = np.promote_types(problem.output.dtype, np.float32)
        self.shape = opreg.infer("Pooling", problem.inputs["data"], **params).output.shape
        axes = zip(sizes, self.shape[2:], params.kernel, params.stride, params.pad, strict=True)
        self.taps = [_taps_on_axis(*axis) for axis in axes]
        self.count: Array | float = float(math.prod(params.kernel))
        if not self.is_max and not params.count_include_pad:
            self.count = self.fold(np.ones((1, 1, *sizes), self.dtype))

    def fold(self, array: Array) -> Array:
        """Return each window's maximum or sum. Both can be taken one axis at a time."""
        combine, start = (np.maximum, -np.inf) if self.is_max else (np.add, 0.0)
        for axis, taps in enumerate(self.taps, start=2):
            shape = (*array.shape[:axis], self.shape[axis], *array.shape[axis + 1 :])
            folded, before = np.full(shape, start, self.dtype), (slice(None),) * axis
            for outputs, inputs in taps:
                target = folded[*before, outputs]
                combine(target, array[*before, inputs], out=target)
            array = folded
        return array


def _taps_on_axis(
    size: int, pooled: int, kernel: int, stride: int, pad: int
) -> list[tuple[slice, slice]]:
    """For each tap that meets data, return the outputs where it does and the inputs it reads."""
    taps = []
    for offset in range(max(-pad, -(pooled - 1) * stride), min(kernel - pad, size)):
        first, last = max(-(offset // stride), 0), min((size - 1 - offset) // stride, pooled - 1)
        if first <= last:
            inputs = slice(first * stride + offset, last * stride + offset + 1, stride)
            taps.append((slice(first, last + 1), inputs))
    return taps


def taps(problem: opreg.Problem) -> Callable[[Array], Array]:
    windows = Windows(problem)

    @np.errstate(all="ignore")
    def pool(data: Array) -> Array:
        folded = windows.fold(data)
        if not windows.is_max:
            folded /= windows.count
        return folded.astype(data.dtype, copy=False)

    return pool


def taps_backward(problem: opreg.Problem) -> Callable[[Array, Array], Array]:
    windows = Windows(problem)

    def spread(grad: Array, data: Array) -> Array:
        result = np.zeros(data.shape, windows.dtype)
        if windows.is_max:
            peak, unclaimed = windows.fold(data), np.ones(grad.shape, bool)
        else:
            grad = grad.astype(windows.dtype, copy=False) / windows.count
        for tap in itertools.product(*windows.taps):
            outputs, inputs = ((..., *slices) for slices in zip(*tap, strict=True))
            share = grad[outputs]
            if windows.is_max:
                values = data[inputs]
                wins = unclaimed[outputs] & ((values == peak[outputs]) | np.isnan(values))
                unclaimed[outputs] ^= wins
                share = np.where(wins, share, 0)
            result[inputs] += share
        return result.astype(data.dtype, copy=False)

    return spread


def reduce(problem: opreg.Problem) -> Callable[[Array], Array]:
    """Pool whole images in one NumPy reduction."""
    spatial = tuple(range(2, len(problem.output.shape)))
    is_max = problem.params.pool_type == "max"

    @np.errstate(all="ignore")
    def pool(data: Array) -> Array:
        pooled = data.max(spatial) if is_max else data.mean(spatial)
        return np.reshape(pooled, problem.output.shape)

    return pool
