"""Applies an activation to a NumPy array, alone or after a bias and a residual."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opreg import ParamError
from opreg._operators.activation.params import check_dtype
from opreg._operators.activation.table import ACT_TYPES, DEFAULT_SLOPE
from opreg.extend import brief, suggestion

# The elements that a formula gets at once, so that its temporary arrays stay in the L1 cache.
_BLOCK = 4096


def _erf(x: NDArray[Any]) -> Any:
    from scipy.special import erf  # too slow to import for every user of opreg

    return erf(x)


_FUNCTIONS = SimpleNamespace(
    where=np.where,
    clip=lambda x, low, high: np.maximum(x, low) if high is None else x.clip(low, high),
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    tanh=np.tanh,
    erf=_erf,
    exp=np.exp,
    log1p=np.log1p,
)


def activate(array: NDArray[Any], params: Mapping[str, Any]) -> None:
    """Apply the activation that a problem's `params` name to `array`, in place.

    It does nothing if they name none. The array may be strided, and is never copied whole.
    float16 and bfloat16 are computed in float32.
    """
    name = params.get("activation")
    if name is None:
        return
    if name not in ACT_TYPES:
        raise ParamError(f"activation cannot be {brief(name)}; {suggestion(name, ACT_TYPES)}")
    check_dtype(name, array.dtype)
    activation = ACT_TYPES[name]
    if activation.bounds is None:
        slope = float(params.get("slope", DEFAULT_SLOPE))
        blocks = np.nditer(
            [np.atleast_1d(array)],  # NumPy 2.0 does not write a cast scalar back
            ["external_loop", "buffered", "zerosize_ok"],
            [["readwrite"]],
            [np.promote_types(array.dtype, np.float32)],
            casting="unsafe",
            buffersize=_BLOCK,
        )
        with np.errstate(all="ignore"), blocks:
            block: Any
            for block in blocks:
                block[...] = activation.formula(_FUNCTIONS, block, slope)
        return
    # Clipping takes one pass and no temporary array.
    low, high = activation.bounds
    with np.errstate(invalid="ignore"):
        if high is None:
            np.maximum(array, low, out=array)
        else:
            np.clip(array, low, high, out=array)


def finish(out: NDArray[Any], params: Mapping[str, Any], *addends: NDArray[Any] | None) -> None:
    """Turn a layer's sums into its output, in place: add the bias and the residual, and activate.

    An addend may be None. One with a single axis is a bias: it lies along the channels of the
    `layout` in `params`, or along the last axis if they have none. Any other is broadcast.
    """
    for addend in addends:
        if addend is None:
            continue
        if addend.ndim == 1 and params.get("layout") == "channels_first":
            addend = addend.reshape(-1, *[1] * (out.ndim - 2))
        with np.errstate(all="ignore"):
            np.add(out, addend, out=out, dtype=out.dtype)
    activate(out, params)
