"""Guides the conformance kit to valid recurrent layers."""

import math
from typing import Any

import numpy as np

from opreg import Problem
from opreg._operators.recurrent.inference import GATES, USUAL_ACTIVATIONS
from opreg.cases import SIZES, TENS, CaseGuide, Expectations, Knob, Knobs, Shapes
from opreg.extend import Array

_AXES = ("length", "batch", "features", "hidden")
_OF_AN_LSTM = ("cell", "peepholes", "coupled")
_STEPS = 300  # of one sequence, which the reference takes one by one


class RecurrentGuide(CaseGuide):
    edges = tuple((name, 0) for name in _AXES)
    long_axes = dict.fromkeys(_AXES, TENS)
    typical = dict.fromkeys(_AXES, 3)
    knobs = {
        "dtype": Knob(("float32", "float32", "float32", "float64", "float16", "bfloat16")),
        "mode": Knob(tuple(GATES)),
        "direction": Knob(("forward", "reverse", "bidirectional")),
        **dict.fromkeys(("length", "batch"), Knob((1, 2, 3, 4, 7))),
        **dict.fromkeys(("features", "hidden"), Knob(SIZES)),
        **dict.fromkeys(("bias", "lengths", "state", *_OF_AN_LSTM), Knob((False, True))),
        **dict.fromkeys(("batch_first", "linear_before_reset"), Knob((False, True))),
        "clip": Knob((None, None, 0.75)),
        "last_activation": Knob((*[None] * 7, "softsign")),
    }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        (length, batch, features, hidden), mode = (knobs[name] for name in _AXES), knobs["mode"]
        ways, rows = 1 + (knobs["direction"] == "bidirectional"), GATES[mode] * hidden
        foreign = (*_OF_AN_LSTM * (mode != "lstm"), *["linear_before_reset"] * (mode != "gru"))
        shapes: Shapes = {
            "data": (batch, length, features)
            if knobs["batch_first"]
            else (length, batch, features),
            "weight": (ways, rows, features),
            "recurrence": (ways, rows, hidden),
            "bias": (ways, 2 * rows),
            "lengths": (batch,),
            **dict.fromkeys(("state", "cell"), (ways, batch, hidden)),
            "peepholes": (ways, 3 * hidden),
        }
        if last := knobs["last_activation"]:
            params = params | {"activations": (*USUAL_ACTIVATIONS[mode][:-1], last)}
        return (
            {n: shape for n, shape in shapes.items() if knobs.get(n, True) and n not in foreign},
            {name: value for name, value in params.items() if name not in foreign},
        )

    def dtypes(self, knobs: Knobs) -> dict[str, str]:
        return {"lengths": "int32"}

    def operands(
        self, problem: Problem, random: "np.random.Generator", is_whole: bool
    ) -> dict[str, Array]:
        """Keep the weights small, as in a trained layer. Large ones magnify each rounding."""
        inputs, drawn = problem.inputs, {}
        for name in ("weight", "recurrence", "peepholes"):
            if spec := inputs.get(name):
                numbers = random.uniform(-1, 1, spec.shape) / math.sqrt(spec.shape[-1] or 1)
                drawn[name] = numbers.astype(spec.dtype)
        if spec := inputs.get("lengths"):
            longest = inputs["data"].shape[int(problem.params.batch_first)]
            drawn["lengths"] = random.integers(0, longest + 1, spec.shape).astype(spec.dtype)
        return drawn

    def cost(self, problem: Problem) -> float:
        *outer, features = problem.inputs["data"].shape
        ways, rows, hidden = problem.inputs["recurrence"].shape
        return float(math.prod(outer) * ways * (1 + rows * (features + hidden) / 2**14) / _STEPS)

    def expectations(self, problem: Problem) -> Expectations:
        terms = problem.inputs["weight"].shape[2] + problem.params.hidden_size
        return Expectations(terms=terms + 2)
