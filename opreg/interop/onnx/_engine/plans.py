"""The plans and the packed constants of a Session, which its recordings share."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from opreg import _registry
from opreg._config import Settings
from opreg._execute.plan import Plan, make_plan
from opreg._problem import Problem
from opreg.interop.onnx._engine.tensor import Tensor


@dataclass(eq=False)
class Packed:
    """Holds what a kernel made of a constant, which may itself take no weak reference."""

    content: Any


def settings_for(operator: str, settings: Settings) -> Settings:
    """Lift a forced backend for an operator that it has no kernel for, as a model has many."""
    registry = _registry.current()
    operators = operator, *registry.operator(operator)._lossless_targets
    kernels = (kernel for name in operators for kernel in registry.kernels[name])
    if settings.backend is None or any(settings.backend in (k.name, k.backend) for k in kernels):
        return settings
    return settings._replace(backend=None)


class Plans:
    """Makes each plan once, for as long as some recording uses it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._made: WeakValueDictionary[Problem, Plan] = WeakValueDictionary()

    def plan(self, problem: Problem) -> Plan:
        plan = self._made.get(problem)
        if plan is None or plan.registry is not _registry.current():
            settings = settings_for(problem.operator, self._settings)
            plan = self._made[problem] = make_plan(problem, settings)
        return plan


def pack(plan: Plan, name: str, tensor: Tensor) -> Packed:
    """Pack a constant, unless a plan with the same packing has done so."""
    buffer, key = tensor.buffer, (plan.packing, name, tensor.place)
    assert buffer.known is not None
    if buffer.packed is None:
        buffer.packed = WeakValueDictionary()
    packed: Packed | None = buffer.packed.get(key)
    if packed is None:
        packed = buffer.packed[key] = Packed(plan.pack(name, tensor.view(buffer.known)))
    return packed
