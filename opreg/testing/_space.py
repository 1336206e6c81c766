"""The cases of any operator, drawn from its declaration alone.

A case is built from knobs: named values that can be drawn, and shrunk, one at a time. A knob has
the name by which `when` tests it, so a kernel's conditions say which values to try.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

import numpy as np

from opreg._declare.operator import Operator
from opreg._declare.params import Param
from opreg._errors import OpregError, ParamError, ShapeError
from opreg.testing._case import Case
from opreg.testing._operands import expected, operands

Knobs = dict[str, Any]

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 23, 33, 67)
_ELEMENTS, _MAX_AXES = 20_000, 5
_ALIKE = "alike"


class Knob(NamedTuple):
    """The values worth trying, from the simplest on."""

    values: Sequence[Any]
    is_per_axis: bool = False


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    """Repeat or cut a value to one item for each axis."""
    items = value if isinstance(value, tuple) else (value,)
    return tuple(items[axis % len(items)] for axis in range(rank))


def _knob_of(param: Param) -> Knob:
    pools: dict[Any, Sequence[Any]] = {
        bool: (False, True),
        float: (1.0, 0.0, 0.5, 2.0, -1.5),
        str: (),
        int: (1, 2, 3, 0, 5, -1),
        tuple: (1, 2, 3, 0, 5),
    }
    pool = pools.get(param.type, (1, 2, 3, 0, 0.5, "same", "valid"))
    limits = [limit for limit in (param.minimum, param.maximum) if limit is not None]
    inside = [limits[0] + 1, sum(limits) / 2, sum(limits) // 2] if limits else []
    values = [param.default]
    for value in param.choices or (*pool, *limits, *inside):
        with suppress(ParamError):
            if param.parse(value) != param.default:
                values.append(value)
    return Knob(values, not param.choices and param.type not in (bool, float, str, int))


class Space:
    """Draws parameters from their types, and leaves it to `infer` to refuse or fill in shapes.

    Attributes:
        edges: Values that deserve a case of their own, whatever the kernel.
        passes: How often each knob is drawn between two cases. Blind draws are often refused.
        surplus: How many cases are drawn for each one kept. Blind draws are often trivial.
    """

    passes, surplus = 3, 10
    edges: Sequence[tuple[str, Any]] = (("data size", 0),)

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.knobs = {
            "dtype": Knob(("float32", "float64", "float16")),
            "accuracy": Knob(("standard", "strict")),
            "num_threads": Knob((1, 2, 3)),
        }
        self.knobs |= self._own_knobs()

    def _own_knobs(self) -> dict[str, Knob]:
        # The space in a name keeps it apart from the parameters.
        knobs = {"data axes": Knob((1, 2, 3, 4, 4, _MAX_AXES)), "data size": Knob(SIZES)}
        for declared in self.operator.inputs[1:]:
            # A number stands for that axis of the first input, or if negative for a size.
            knobs[f"{declared.name} shape"] = Knob((None, _ALIKE, 0, 1, 2, 3, -1, -3), True)
        return knobs | {param.name: _knob_of(param) for param in self.operator.params}

    def simplest(self) -> Knobs:
        return {name: knob.values[0] for name, knob in self.knobs.items()}

    def setting(self, name: str, value: Any) -> Knobs:
        """Return the knobs that give a parameter or a fact this value, as far as is known."""
        if name == "ndim":
            return {"data axes": value}
        return {name: value} if name in self.knobs else {}

    def draw(self, random: Random, name: str, knobs: Knobs) -> Any:
        knob = self.knobs[name]
        if name == "data size":
            return tuple(random.choices(SIZES, k=_MAX_AXES))
        numbers = [value for value in knob.values if isinstance(value, int | tuple)]
        if knob.is_per_axis and numbers and random.random() < 0.5:
            return tuple(random.choices(numbers, k=self._axes(random, knobs)))
        return random.choice(knob.values)

    def _axes(self, random: Random, knobs: Knobs) -> int:
        axes: int = knobs["data axes"]
        return max(axes - random.choice((0, 1, 2, 2)), 1)

    def build(self, knobs: Knobs) -> Case:
        """Return the case, or raise `OpregError` if the knobs make no valid call."""
        first, *others = self.operator.inputs
        shape = per_axis(knobs["data size"], knobs["data axes"])
        if knobs["data size"] == 0:
            shape = (0, *per_axis(5, len(shape) - 1))
        shapes = {first.name: shape}
        for declared in others:
            picks = knobs[f"{declared.name} shape"]
            if picks == _ALIKE:
                shapes[declared.name] = shape
            elif picks is not None:
                picks = picks if isinstance(picks, tuple) else (picks,)
                sizes = shape or (1,)
                shapes[declared.name] = tuple(-p if p < 0 else sizes[p % len(sizes)] for p in picks)
        case = self._case(knobs, shapes, self._params(knobs))
        case = replace(case, shapes={n: spec.shape for n, spec in case.problem.inputs.items()})
        for declared in self.operator.inputs:
            if not declared.optional and declared.name not in case.shapes:
                raise ShapeError(f"infer does not fill in {declared.name}")
        return case

    def _params(self, knobs: Knobs) -> dict[str, Any]:
        given = ((param, knobs.get(param.name, param.default)) for param in self.operator.params)
        return {param.name: value for param, value in given if value != param.default}

    def _case(self, knobs: Knobs, shapes: dict[str, Any], params: dict[str, Any]) -> Case:
        settings = (knobs[name] for name in ("dtype", "accuracy", "num_threads"))
        return Case(self.operator.name, shapes, params, *settings)

    def cost(self, case: Case) -> float:
        """Say how slow a case is to check, where 1 is as slow as is usually allowed."""
        shapes = (*case.shapes.values(), case.problem.output.shape)
        return float(max(map(math.prod, shapes)) / _ELEMENTS)

    def vet(self, case: Case) -> None:
        """Raise `OpregError` for a call that `infer` let through but the reference cannot take."""
        try:
            shape = expected(case, operands(case, np.random.default_rng(0))).shape
        except Exception as error:
            raise OpregError(f"the reference raised {type(error).__name__}: {error}") from error
        if shape != case.problem.output.shape:
            raise ShapeError(f"the reference gives shape {shape} for {case.problem}")
