"""`Reduce`, `Softmax` and `Normalize`. Floats are summed in float64."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opreg

_EXTREMES: dict[str, Any] = {"max": np.maximum, "min": np.minimum}
_TERMS: dict[str, Any] = {"sum_abs": np.abs, "sum_square": np.square, "norm": np.square}
_SHORT = 16  # elements of a line and its neighbours, which NumPy is slow to loop over


def _shrinkage(peaks: NDArray[Any]) -> Any:
    """Return the powers of two that bring these magnitudes near 1, so that squares are in range."""
    most = np.finfo(peaks.dtype).maxexp - 2
    return np.ldexp(np.ones_like(peaks), -np.frexp(peaks)[1].clip(-most, most))


def _total(kind: str, data: NDArray[Any], dtype: Any) -> Any:
    """Return the sums or the products in a dtype, before any division or root."""
    terms = _TERMS[kind](data, dtype=dtype) if kind in _TERMS else data
    return (np.multiply if kind == "prod" else np.add).reduce(terms, 1, dtype, keepdims=True)


def _of_floats(kind: str, data: NDArray[Any]) -> Any:
    def finished(total: Any) -> Any:
        return total / data.shape[1] if kind == "mean" else total**0.5 if kind == "norm" else total

    if data.dtype != np.float64 or kind in ("prod", "sum_square"):
        return finished(_total(kind, data, np.float64))
    factors = _shrinkage(np.abs(data).max(1, keepdims=True))
    return finished(_total(kind, data * factors, np.float64)) / factors


def _of_integers(kind: str, data: NDArray[Any]) -> Any:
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


class _OnLines(opreg.Op):
    """An Op that computes the halves in float32, and keeps up to four arrays like the data."""

    def __init__(self, problem: opreg.Problem) -> None:
        data, self._params = problem.inputs["data"], problem.params
        is_half = data.dtype.kind not in "iu" and data.dtype.itemsize == 2
        self._dtype = np.dtype(np.float32) if is_half else data.dtype
        outer, length, inner = data.shape
        self.workspace = 4 * outer * inner * (length * max(self._dtype.itemsize, 4) + 8)


class Reduce(_OnLines):
    @np.errstate(all="ignore")
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, kind = inputs[0].astype(self._dtype, copy=False), self._params.kind
        if data.shape[1] * data.shape[2] <= _SHORT:
            data, out = data.transpose(2, 1, 0).copy(), out.transpose(2, 1, 0)
        if kind in _EXTREMES:
            out[...] = _EXTREMES[kind].reduce(data, 1, keepdims=True)
        else:
            out[...] = (_of_integers if data.dtype.kind in "iu" else _of_floats)(kind, data)


class Softmax(_OnLines):
    @np.errstate(all="ignore")
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data = inputs[0].astype(self._dtype, copy=False)
        lowered = data - data.max(1, keepdims=True)
        powers = np.exp(lowered)
        if self._params.log:
            # The peaks' ones are counted apart, or they would swamp a tiny rest.
            is_peak = lowered == 0
            rest = (powers - is_peak).sum(1, np.float64, keepdims=True)
            lowered -= np.log1p(is_peak.sum(1, keepdims=True) - 1 + rest)
            out[...] = lowered
        else:
            out[...] = powers / powers.sum(1, np.float64, keepdims=True).astype(self._dtype)


class Normalize(_OnLines):
    def _shared(self, combine: Any, values: NDArray[Any], **options: Any) -> Any:
        """Combine each line's group, and return the results as (outer, 1, inner)."""
        group, own = self._params.group, combine(values, axis=1, keepdims=True, **options)
        return combine(own.reshape(-1, group), axis=1).repeat(group).reshape(own.shape)

    def _means(self, values: NDArray[Any]) -> Any:
        return self._shared(np.mean, values, dtype=np.float64).astype(self._dtype)

    @np.errstate(all="ignore")
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, *factors = inputs
        result = data.astype(self._dtype)
        shrinkage = _shrinkage(self._shared(np.max, np.abs(result)))
        result *= shrinkage
        if self._params.center:
            result -= self._means(result)
            result -= self._means(result)  # what the rounding of the mean has left
        least = math.sqrt(self._params.eps) * shrinkage.astype(np.float64)
        result /= np.hypot(np.sqrt(self._means(np.square(result))), least)
        for factor, apply in zip(factors, (np.multiply, np.add), strict=False):
            if factor is not None:
                periods = result.reshape(-1, len(factor), *data.shape[1:])
                apply(periods, factor.astype(self._dtype), out=periods)
        out[...] = result
