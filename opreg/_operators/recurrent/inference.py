"""Infers a recurrent layer's shapes and dtypes. Any size may be unknown."""

from typing import Any

import numpy as np

from opreg import ParamError, ShapeError, TensorSpec
from opreg._operators.common.activation_table import ACT_TYPES
from opreg._operators.common.dtypes import FLOATS, INTEGERS, output_dtype, require_dtype
from opreg._operators.common.inference import Inputs, Params, agree, shape_of
from opreg.extend import brief

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
USUAL_ACTIVATIONS = {
    "lstm": ("sigmoid", "tanh", "tanh"),
    "gru": ("sigmoid", "tanh"),
    "rnn": ("tanh",),
}
FUNCTIONS = tuple(name for name in ACT_TYPES if name != "leaky_relu")
_OWN_TO_MODE = {
    "cell": "lstm",
    "peepholes": "lstm",
    "coupled": "lstm",
    "linear_before_reset": "gru",
}
_WAYS, _UNITS = "directions", "hidden size"


def activation_names(value: Any) -> tuple[str, ...]:
    """A name, or a sequence of names."""
    names = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(name, str) and name in FUNCTIONS for name in names):
        raise ParamError(
            f"activations takes names among {', '.join(FUNCTIONS)}, got {brief(value)}"
        )
    return names


def _axes(params: Params) -> dict[str, list[tuple[int, str]]]:
    """Return the axes of each input. Each is a multiple of a named size."""
    gates, ways, batch = GATES[params["mode"]], (1, _WAYS), (1, "batch")
    outer = [batch, (1, "length")] if params["batch_first"] else [(1, "length"), batch]
    return {
        "data": [*outer, (1, "features")],
        "weight": [ways, (gates, _UNITS), (1, "features")],
        "recurrence": [ways, (gates, _UNITS), (1, _UNITS)],
        "bias": [ways, (2 * gates, _UNITS)],
        "lengths": [batch],
        "state": [ways, batch, (1, _UNITS)],
        "cell": [ways, batch, (1, _UNITS)],
        "peepholes": [ways, (3, _UNITS)],
    }


def _sizes(inputs: Inputs, params: Params) -> dict[str, int | None]:
    direction = params["direction"]
    claims: dict[str, list[tuple[str, int | None]]] = {
        _WAYS: [(f"direction {direction!r}", 1 + (direction == "bidirectional"))],
        _UNITS: [("hidden_size", params["hidden_size"])],
    }
    for name, axes in _axes(params).items():
        shape = shape_of(inputs, name)
        shape = (None,) * len(axes) if shape is None else shape
        pairs = [*zip(axes, shape, strict=False)]
        if len(shape) != len(axes) or any(n is not None and n % times for (times, _), n in pairs):
            listed = ", ".join(f"{times} x {axis}" if times > 1 else axis for times, axis in axes)
            raise ShapeError(f"{name} must be ({listed}), got shape {shape}")
        for (times, axis), size in pairs:
            claim = f"{name} {shape}", None if size is None else size // times
            claims.setdefault(axis, []).append(claim)
    words = {_WAYS: "number of directions", "features": "number of features"}
    return {axis: agree(f"the {words.get(axis, axis)}", *each) for axis, each in claims.items()}


def _settle_params(inputs: Inputs, params: Params) -> None:
    mode = params["mode"]
    for name, owner in _OWN_TO_MODE.items():
        if mode != owner and (name in inputs or params.get(name)):
            raise ParamError(f"only mode {owner!r} takes {name}, but the mode is {mode!r}")
    usual = USUAL_ACTIVATIONS[mode]
    names = params["activations"] = params["activations"] or usual
    if len(names) != len(usual):
        raise ParamError(f"mode {mode!r} takes {len(usual)} activations, got {brief(names)}")


def infer_recurrent(inputs: Inputs, params: Params) -> tuple[TensorSpec, ...]:
    _settle_params(inputs, params)
    for name, spec in inputs.items():
        require_dtype(spec, INTEGERS if name == "lengths" else FLOATS, name)
    sizes, axes = _sizes(inputs, params), _axes(params)
    dtype = output_dtype({name: spec for name, spec in inputs.items() if name != "lengths"})
    params["hidden_size"] = sizes[_UNITS]

    def shape(axes: list[tuple[int, str]]) -> tuple[int | None, ...]:
        return tuple(
            None if (size := sizes[axis]) is None else times * size for times, axis in axes
        )

    for name in dict.fromkeys([*inputs, "data", "weight", "recurrence"]):
        own = inputs[name].dtype if name in inputs else None
        if name == "lengths":
            own = own if own == np.int32 else np.dtype(np.int64)
        inputs[name] = TensorSpec(shape(axes[name]), dtype if own is None else own)
    every = TensorSpec(shape([*axes["data"][:2], (sizes[_WAYS] or 1, _UNITS)]), dtype)
    return every, *[TensorSpec(shape(axes["state"]), dtype)] * (1 + (params["mode"] == "lstm"))
