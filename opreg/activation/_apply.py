"""Applies an activation to a NumPy array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opreg._errors import ParamError, brief, suggestion
from opreg.activation._table import ACTIVATIONS


def activate(array: NDArray[Any], params: Mapping[str, Any]) -> None:
    """Apply the activation that a problem's `params` name to `array`, in place.

    It does nothing if they name none.
    """
    name = params.get("activation")
    if name is None:
        return
    if name not in ACTIVATIONS:
        raise ParamError(f"activation cannot be {brief(name)}; {suggestion(name, ACTIVATIONS)}")
    activation = ACTIVATIONS[name]
    if activation.bounds is None:
        array[...] = activation.formula(np, array, params.get("slope"))
        return
    # Clipping takes one pass and no temporary array.
    low, high = activation.bounds
    if high is None:
        np.maximum(array, low, out=array)
    else:
        np.clip(array, low, high, out=array)
