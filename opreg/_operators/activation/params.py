"""The parameters that choose an activation, and their checks, for every operator that has them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opreg import DTypeError, Param
from opreg._operators.activation.table import ACT_TYPES, ACTIVATIONS, DEFAULT_SLOPE, Activation
from opreg.cases import Knob

# What a bare `when.activation()` stands for. Kernels rely on it, so it never grows.
_OF_THE_FIRST_RELEASE = ("relu", "relu6")


def _definitions(table: Mapping[str, Activation]) -> str:
    listed = "; ".join(f"'{each.name}' is {each.definition}" for each in table.values())
    return f"{listed}. NaN stays NaN. Integers take only 'relu' and 'relu6'."


ACTIVATION = Param(
    "activation",
    str,
    f"Applied last, to each output x: {_definitions(ACTIVATIONS)}",
    choices=tuple(ACTIVATIONS),
    opt_in=True,
    opt_in_values=tuple(name for name in ACTIVATIONS if name not in _OF_THE_FIRST_RELEASE),
)
ACT_TYPE = Param(
    "act_type",
    str,
    f"The function, which must be given: {_definitions(ACT_TYPES)}",
    choices=tuple(ACT_TYPES),
)
SLOPE = Param(
    "slope",
    float,
    "The slope of 'leaky_relu' below 0. Other activations ignore it.",
    default=DEFAULT_SLOPE,
    opt_in=True,
)
LATER_SLOPE = replace(SLOPE, added_later=True)

# What the conformance kit draws. Most cases have no activation, or one whose results are exact.
ACTIVATION_KNOB = Knob((*[None] * len(ACTIVATIONS), *_OF_THE_FIRST_RELEASE * 3, *ACTIVATIONS))
SLOPE_KNOB = Knob((DEFAULT_SLOPE, 0.25, -0.5))


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    """Refuse a result whose dtype cannot hold the values of this activation."""
    if dtype.kind == "c":
        raise DTypeError(f"activation {name} needs real numbers, got {dtype}")
    if dtype.kind in "biu" and ACT_TYPES[name].bounds is None:
        raise DTypeError(
            f"activation {name} needs floating-point numbers, got {dtype}; cast an input to float"
        )


def settle_activation(
    name: str | None, params: dict[str, Any], dtype: np.dtype[Any] | None
) -> None:
    """Check the output's dtype, and reset a `slope` that nothing reads, so no kernel refuses it."""
    if name is not None and dtype is not None:
        check_dtype(name, dtype)
    params["slope"] = float(params["slope"]) if name == "leaky_relu" else DEFAULT_SLOPE


def is_exact(name: str | None) -> bool:
    """Say whether whole numbers stay whole under this activation, or under none."""
    return name is None or ACT_TYPES[name].bounds is not None
