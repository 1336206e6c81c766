"""The activations written plainly, and the steps that the references of all layers share.

This module imports nothing from opreg, so that it cannot share a mistake with what it checks.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array = NDArray[Any]


def sigmoid(x: _Array) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def normal_cdf(x: _Array) -> Any:
    return np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2


def _hardsigmoid(x: _Array) -> Any:
    return np.where(x <= -3, 0, np.where(x >= 3, 1, (x + 3) / 6))


def _gated(x: _Array, gate: _Array) -> _Array:
    """Multiply x by a gate. Each gate falls to 0 faster than x grows, so 0 * Inf is 0 here."""
    return np.where(gate == 0, 0, x * gate)


def _of_name(x: _Array, name: str | None, slope: float) -> Any:
    match name:
        case None:
            return x
        case "relu":
            return np.where(x < 0, 0, x)
        case "relu6":
            return np.where(x < 0, 0, np.where(x > 6, 6, x))
        case "leaky_relu":
            return np.where(x >= 0, x, slope * x)
        case "sigmoid":
            return sigmoid(x)
        case "tanh":
            return np.tanh(x)
        case "silu":
            return _gated(x, sigmoid(x))
        case "gelu":
            return _gated(x, normal_cdf(x))
        case "gelu_tanh":
            return _gated(x, (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
        case "hardswish":
            return _gated(x, _hardsigmoid(x))
        case "hardsigmoid":
            return _hardsigmoid(x)
        case "softrelu":
            return np.logaddexp(0, x)
        case "softsign":
            return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))
    raise ValueError(f"the reference has no activation {name!r}")


@np.errstate(all="ignore")
def activation(data: ArrayLike, *, act_type: str | None, slope: float = 0.01) -> _Array:
    """Compute `Activation`. An `act_type` of None leaves the values as they are."""
    x = np.asarray(data)
    if x.dtype.kind not in "iuc":
        x = x.astype(np.float64)
    return np.asarray(_of_name(x, act_type, slope))


def widened(*arrays: ArrayLike | None) -> list[Any]:
    """Cast a layer's inputs to one of int64, float64 and complex128."""
    kinds = {np.asarray(array).dtype.kind for array in arrays if array is not None}
    dtype = np.int64 if kinds <= set("biu") else np.complex128 if "c" in kinds else np.float64
    return [None if array is None else np.asarray(array).astype(dtype) for array in arrays]


def finished(total: _Array, addends: list[Any], name: str | None, slope: float) -> _Array:
    """Add to a layer's sums those addends that are not None, and activate."""
    total = sum((addend for addend in addends if addend is not None), total)
    return activation(total, act_type=name, slope=slope)
