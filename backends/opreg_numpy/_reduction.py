"""`Reduce`, `Softmax`, `LayerNorm` and `Normalize`. Floats are summed in float64."""

import math
from typing import Any

import numpy as np

import opreg
from opreg.axes import Lines
from opreg.extend import Array

_EXTREMES: dict[str, Any] = {"max": np.maximum, "min": np.minimum}
_TERMS: dict[str, Any] = {"sum_abs": np.abs, "sum_square": np.square, "norm": np.square}
_SHORT = 16  # elements of a line and its neighbours, which NumPy is slow to loop over


def _shrinkage(peaks: Array) -> Any:
    """Return the powers of two that bring these magnitudes near 1, so that squares are in range."""
    most = np.finfo(peaks.dtype).maxexp - 2
    return np.ldexp(np.ones_like(peaks), -np.frexp(peaks)[1].clip(-most, most))


def _total(kind: str, data: Array, dtype: Any) -> Any:
    """Return the sums or the products in a dtype, before any division or root."""
    terms = _TERMS[kind](data, dtype=dtype) if kind in _TERMS else data
    return (np.multiply if kind == "prod" else np.add).reduce(terms, 1, dtype, keepdims=True)


def _of_floats(kind: str, data: Array) -> Any:
    def finished(total: Any) -> Any:
        return total / data.shape[1] if kind == "mean" else total**0.5 if kind == "norm" else total

    if data.dtype != np.float64 or kind in ("prod", "sum_square"):
        return finished(_total(kind, data, np.float64))
    factors = _shrinkage(np.abs(data).max(1, keepdims=True, initial=0))
    return finished(_total(kind, data * factors, np.float64)) / factors


def _of_integers(kind: str, data: Array) -> Any:
    """Work in 64 bits, or in Python's integers if a total in floats comes near their end."""
    estimates, limits = np.nan_to_num(_total(kind, data, np.float64)), np.iinfo(data.dtype)
    is_safe = np.abs(estimates).max(initial=0) < 2.0**62
    if kind == "prod" and not is_safe:  # its digits would grow without end
        is_settled = (np.abs(estimates) > 2.0**65) | (estimates == 0)
        totals = np.where(
            is_settled, estimates, _total(kind, np.where(is_settled, 1, data), object)
        )
    else:
        totals = _total(kind, data, np.int64 if is_safe else object)
    if kind == "mean":
        return np.abs(totals) // data.shape[1] * np.sign(totals)
    if kind == "norm":
        totals = np.frompyfunc(math.isqrt, 1, 1)(totals)
    return totals.clip(limits.min, min(limits.max, 2**62) if is_safe else limits.max)


class _AlongAxes(opreg.Op):
    """An Op that keeps up to four arrays like the data, and as many of float64 totals."""

    def __init__(self, problem: opreg.Problem) -> None:
        data, self._params = problem.inputs["data"], problem.params
        self._axes = tuple(np.atleast_1d(problem.params.axis).tolist())
        self._length = math.prod(data.shape[axis] for axis in self._axes)
        totals = math.prod(data.shape) // max(self._length, 1)
        self.workspace = 4 * totals * (self._length * max(data.dtype.itemsize, 4) + 8)


class Reduce(_AlongAxes):
    def __init__(self, problem: opreg.Problem) -> None:
        super().__init__(problem)
        lines = Lines.of(problem)
        self._lines = lines[:3] if lines and lines.group == 1 else None

    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
        data, kind = inputs[0], self._params.kind
        if self._lines is None:
            data = np.moveaxis(data, self._axes, range(-len(self._axes), 0))
        data = data.reshape(self._lines or (out.size, self._length, 1))
        out = out.reshape(len(data), 1, -1)
        if data.shape[1] * data.shape[2] <= _SHORT:
            data, out = data.transpose(2, 1, 0).copy(), out.transpose(2, 1, 0)
        if kind in _EXTREMES:
            out[...] = _EXTREMES[kind].reduce(data, 1, keepdims=True)
        else:
            out[...] = (_of_integers if data.dtype.kind in "iu" else _of_floats)(kind, data)


class Softmax(_AlongAxes):
    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
        data, axes = inputs[0], self._axes
        lowered = data - data.max(axes, keepdims=True)
        powers = np.exp(lowered)
        if self._params.log:
            # The peaks' ones are counted apart, or they would swamp a tiny rest.
            is_peak = lowered == 0
            rest = (powers - is_peak).sum(axes, np.float64, keepdims=True)
            out[...] = lowered - np.log1p(is_peak.sum(axes, keepdims=True) - 1 + rest)
        else:
            np.divide(powers, powers.sum(axes, np.float64, keepdims=True).astype(out.dtype), out)


class Normalize(_AlongAxes):
    def _means(self, values: Array) -> Any:
        return values.mean(self._axes, np.float64, keepdims=True).astype(values.dtype)

    @np.errstate(all="ignore")
    def compute(self, out: Array, *inputs: Any) -> None:
        data, *factors = inputs
        shrinkage = _shrinkage(np.abs(data).max(self._axes, keepdims=True))
        np.multiply(data, shrinkage, out)
        if self._params.get("center", True):
            out -= self._means(out)
            out -= self._means(out)  # what the rounding of the mean has left
        least = math.sqrt(self._params.eps) * shrinkage.astype(np.float64)
        out /= np.hypot(np.sqrt(self._means(np.square(out))), least)
        for factor, apply in zip(factors, (np.multiply, np.add), strict=False):
            if factor is not None:
                apply(out, factor, out)


class LayerNorm(Normalize):
    def compute(self, out: Array, *inputs: Any) -> None:
        column = (-1, *[1] * (-1 - self._params.axis))
        super().compute(out, inputs[0], *(factor.reshape(column) for factor in inputs[1:]))
