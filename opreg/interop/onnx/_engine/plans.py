"""The plans and the packed constants of a Session, which its recordings share."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from opreg import Problem, _registry
from opreg._dispatch.choice import choose
from opreg._dispatch.search import Dispatch
from opreg._util.plan_cache import params_key
from opreg.extend import Plan, Settings, make_plan
from opreg.interop.onnx._lowering.recorder import Step

_UNDOING_REWRITES = ("finish separately", "transpose the layout")


@dataclass(eq=False)
class Packed:
    """Holds what a kernel made of a constant, which may itself take no weak reference."""

    content: Any


def settings_for(problem: Problem, settings: Settings) -> Settings:
    """Return the settings under which one step of a model is dispatched."""
    if settings.backend is None:
        return settings._replace(backend=_displaced_kernel(problem, settings))
    # A forced backend need not have every operator of a model.
    registry = _registry.current()
    operators = problem.operator, *registry.operator(problem.operator)._lossless_targets
    kernels = (kernel for name in operators for kernel in registry.kernels[name])
    if any(settings.backend in (kernel.name, kernel.backend) for kernel in kernels):
        return settings
    return settings._replace(backend=None)


def _displaced_kernel(problem: Problem, settings: Settings) -> str | None:
    """Find a plugin's kernel that would win the layer as the model states it.

    It is the Session that turned the data and fused the layer, so that must not rule a kernel out.
    """
    registry = _registry.current()
    guests = {k for plugin in registry.plugins if not plugin.is_builtin for k in plugin.kernels}
    rivals = [kernel for kernel in registry.kernels[problem.operator] if kernel in guests]
    if not rivals or choose(problem, settings).is_tuned:
        return None
    granted = {kernel.name: _UNDOING_REWRITES for kernel in rivals}
    winner = next(Dispatch(registry, problem, granted).winners(), None)
    return winner.kernel.name if winner and winner.kernel in rivals else None


class Plans:
    """Makes each plan once, for as long as some recording uses it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._made: WeakValueDictionary[Problem, Plan] = WeakValueDictionary()

    def plan(self, problem: Problem) -> Plan:
        plan = self._made.get(problem)
        if plan is None or plan.registry is not _registry.current():
            settings = settings_for(problem, self._settings)
            plan = self._made[problem] = make_plan(problem, settings)
        return plan


def pack(plan: Plan, step: Step, name: str) -> Packed:
    """Pack a step's constant, unless the same call on data of another size has done so.

    `packing` only tells apart the sizes of one call. Two nodes that share a weight may differ in
    their stride, say, and then need it packed in two ways.
    """
    problem, tensor = step.problem, step.inputs[name]
    call = problem.operator, params_key(step.params) or problem.params, problem.constants
    buffer, key = tensor.buffer, (call, plan.packing, name, tensor.place)
    assert buffer.known is not None
    if buffer.packed is None:
        buffer.packed = WeakValueDictionary()
    packed: Packed | None = buffer.packed.get(key)
    if packed is None:
        packed = buffer.packed[key] = Packed(plan.pack(name, tensor.view(buffer.known)))
    return packed
