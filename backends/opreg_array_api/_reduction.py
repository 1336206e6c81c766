"""`Reduce`, `Softmax`, `LayerNorm` and `Normalize`. Sums are in float64, if the device has it."""

import math
from typing import Any

import numpy as np

from opreg import Device, Problem
from opreg_array_api._functions import divide

# By the bytes of a float: a peak beyond 2**first, either way, is scaled by 2**-second.
_RANGES = {4: (40, 85), 8: (300, 650)}


class _Along:
    """Reduces arrays like a problem's data along its axes, which are kept."""

    def __init__(self, device: Device, problem: Problem) -> None:
        data, axis = problem.inputs["data"], problem.params.axis
        self._device, self._dtype = device, data.dtype
        self.axes = axis if isinstance(axis, tuple) else (axis,)
        self.length = math.prod(data.shape[axis] for axis in self.axes)
        self.wide = np.dtype(np.float64) if device.has(np.float64) else data.dtype

    def max(self, values: Any) -> Any:
        return self._device.xp.max(values, axis=self.axes, keepdims=True)

    def sum(self, values: Any) -> Any:
        device = self._device
        return device.xp.sum(values, axis=self.axes, dtype=device.dtype(self.wide), keepdims=True)

    def mean(self, values: Any) -> Any:
        return self._device.astype(divide(self._device, self.sum(values), self.length), self._dtype)

    def shrinkage(self, values: Any) -> Any:
        """Return the powers of two that bring each line to where its squares are in range."""
        xp, peaks = self._device.xp, self.max(abs(values))
        limit, shift = _RANGES[self._dtype.itemsize]
        factors = xp.where(peaks > 2.0**limit, 2.0**-shift, xp.ones_like(peaks))
        return xp.where(peaks < 2.0**-limit, 2.0**shift, factors)


def reduce(device: Device, problem: Problem, data: Any) -> Any:
    xp, along = device.xp, _Along(device, problem)
    kind, output = problem.params.kind, problem.output
    if not along.length:
        return device.new(output.shape, output.dtype, float(kind == "prod"))
    if kind in ("max", "min"):
        total = getattr(xp, kind)(data, axis=along.axes)
    elif kind == "prod":
        total = xp.prod(device.astype(data, along.wide), axis=along.axes)
    elif kind == "sum_square":
        total = along.sum(device.astype(data, along.wide) ** 2)
    else:
        factors = along.shrinkage(data) if along.wide == output.dtype else 1.0
        terms = data * factors if along.wide == output.dtype else data
        if kind == "norm":
            total = xp.sqrt(along.sum(device.astype(terms, along.wide) ** 2))
        else:
            total = along.sum(abs(terms) if kind == "sum_abs" else terms)
        total = (divide(device, total, along.length) if kind == "mean" else total) / factors
    return device.reshape(device.astype(total, output.dtype), output.shape)


def softmax(device: Device, problem: Problem, data: Any) -> Any:
    xp, along, dtype = device.xp, _Along(device, problem), problem.output.dtype
    lowered = data - along.max(data)
    powers = xp.exp(lowered)
    if not problem.params.log:
        return powers / device.astype(along.sum(powers), dtype)
    # The peaks' ones are counted apart, or they would swamp a tiny rest.
    peaks = device.astype(lowered == 0, dtype)
    return lowered - device.astype(
        xp.log1p(along.sum(peaks) - 1 + along.sum(powers - peaks)), dtype
    )


def normalize(
    device: Device, problem: Problem, data: Any, gamma: Any = None, beta: Any = None
) -> Any:
    xp, along = device.xp, _Along(device, problem)
    factors = along.shrinkage(data)
    result = data * factors
    if problem.params.get("center", True):
        result = result - along.mean(result)
        result = result - along.mean(result)  # what the rounding of the mean has left
    variance = along.mean(result * result)
    is_flat = variance == 0  # where a root has no derivative
    spread = xp.where(is_flat, 0, xp.sqrt(xp.where(is_flat, 1, variance)))
    result = result / xp.hypot(spread, factors * problem.params.eps**0.5)
    result = result if gamma is None else result * gamma
    return result if beta is None else result + beta


def layer_norm(device: Device, problem: Problem, data: Any, *factors: Any) -> Any:
    column = (-1, *[1] * (-1 - problem.params.axis))
    return normalize(device, problem, data, *(device.reshape(each, column) for each in factors))
