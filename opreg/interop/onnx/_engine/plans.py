"""The plans and the packed constants of a Session, which its recordings share."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from opreg import Problem
from opreg.extend import Plan, Settings, make_plan, params_key, registry, step_settings
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._reading.shelf import put_back

_UNDOING_REWRITES = ("finish separately", "transpose the layout")


@dataclass(eq=False)
class Packed:
    """Holds what a kernel made of a constant, which may itself take no weak reference."""

    content: Any


def settings_for(problem: Problem, settings: Settings) -> Settings:
    """Return the settings under which one step of a model is dispatched."""
    return step_settings(problem, settings, _UNDOING_REWRITES)


class Plans:
    """Makes each plan once, for as long as some recording uses it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._made: WeakValueDictionary[Problem, Plan] = WeakValueDictionary()

    def plan(self, problem: Problem) -> Plan:
        plan = self._made.get(problem)
        if plan is None or plan.registry is not registry():
            settings = settings_for(problem, self._settings)
            plan = self._made[problem] = make_plan(problem, settings)
        return plan


def pack(plan: Plan, step: Step) -> dict[str, Packed]:
    """Pack a step's constants, unless the same call on data of another size has done so.

    `packing` only tells apart the sizes of one call. Two nodes that share a weight may differ in
    their stride, say, and then need it packed in two ways.
    """
    problem, found = step.problem, {}
    spelling = params_key(step.params) if problem.constants else None
    call = problem.operator, spelling or problem.params, problem.constants, plan.packing
    for name in problem.constants:
        tensor = step.inputs[name]
        buffer, key = tensor.buffer, (call, name, tensor.place)
        assert buffer.known is not None
        if buffer.packed is None:
            buffer.packed = WeakValueDictionary()
        if (packed := buffer.packed.get(key)) is None:
            packed = buffer.packed[key] = Packed(plan.pack(name, tensor.view(buffer.known)))
            put_back([buffer.known])
        found[name] = packed
    return found
