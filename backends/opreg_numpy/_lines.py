"""`_Reduce`, `_Softmax` and `_Normalize`. Floats are summed in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import opreg

_COMBINE: dict[str, Any] = {"max": np.maximum, "min": np.minimum, "prod": np.multiply}
_TERMS: dict[str, Any] = {"sum_abs": np.abs, "sum_square": np.square}


class _OnLines(opreg.Op):
    """An Op that computes the halves in float32, and keeps up to four arrays like the data."""

    def __init__(self, problem: opreg.Problem) -> None:
        data, self._params = problem.inputs["data"], problem.params
        is_whole = data.dtype.kind in "iu"
        self._dtype = data.dtype if is_whole or data.dtype.itemsize > 2 else np.dtype(np.float32)
        self._sums = data.dtype if is_whole else np.dtype(np.float64)
        outer, length, inner = data.shape
        self.workspace = 4 * outer * inner * (length * self._dtype.itemsize + self._sums.itemsize)


class Reduce(_OnLines):
    @np.errstate(all="ignore")
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, kind = inputs[0].astype(self._dtype, copy=False), self._params.kind
        terms = _TERMS[kind](data) if kind in _TERMS else data
        total = _COMBINE.get(kind, np.add).reduce(terms, 1, self._sums, keepdims=True)
        out[...] = total / data.shape[1] if kind == "mean" else total


class Softmax(_OnLines):
    @np.errstate(all="ignore")
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data = inputs[0].astype(self._dtype, copy=False)
        lowered = data - data.max(1, keepdims=True)
        powers = np.exp(lowered)
        if self._params.log:
            # The peaks' ones are counted apart, or they would swamp a tiny rest.
            is_peak = lowered == 0
            rest = (powers - is_peak).sum(1, self._sums, keepdims=True)
            lowered -= np.log1p(is_peak.sum(1, keepdims=True) - 1 + rest)
            out[...] = lowered
        else:
            # As ONNX defines it, the powers and their sum have the data's dtype, if they fit.
            out[...] = powers
            total = out.sum(1, self._sums, keepdims=True)
            rounded = total.astype(out.dtype).astype(self._dtype)
            total = np.where(np.isinf(rounded), total, rounded).astype(self._dtype)
            np.divide(out, total, out=out, casting="unsafe")


class Normalize(_OnLines):
    def _means(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the mean of each line's group, as (outer, 1, inner)."""
        group, means = self._params.group, values.mean(1, self._sums, keepdims=True)
        shared: NDArray[Any] = means.reshape(-1, group).mean(1).repeat(group)
        return shared.astype(self._dtype).reshape(means.shape)

    @np.errstate(all="ignore")
    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        data, *factors = inputs
        result = data.astype(self._dtype)
        if self._params.center:
            result -= self._means(result)
            result -= self._means(result)  # what the rounding of the mean has left
        result /= np.sqrt(self._means(np.square(result)) + self._params.eps)
        for factor, apply in zip(factors, (np.multiply, np.add), strict=False):
            if factor is not None:
                periods = result.reshape(-1, len(factor), *data.shape[1:])
                apply(periods, factor.astype(self._dtype), out=periods)
        out[...] = result
