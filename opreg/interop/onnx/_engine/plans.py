"""The plans and the packed constants of a Session, which its recordings share."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from opreg import Problem, TensorSpec, restate
from opreg.extend import (
    Array,
    Dispatched,
    Family,
    Plan,
    Settings,
    naming,
    params_key,
    problem_of_call,
    registry,
    step_settings,
)
from opreg.interop.onnx._lowering.elementwise.expressions import HALVES
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._reading.shelf import put_back
from opreg.sizes import Size, identity, replaced, sizes_in

_UNDOING_REWRITES = ("finish separately", "transpose the layout")
# Kernels are chosen as if each open axis of the model were as long as is usual below these limits.
# So a few choices serve all sizes, and none depends on the sizes that came before.
_USUAL_SIZES = ((2**4, 2**3), (2**9, 2**8), (2**10, 3 * 2**8), (2**14, 2**11))
_USUAL_LONG_SIZE = 2**16


def usual_size(size: int) -> int:
    if size < 0:
        return -usual_size(-size)
    for limit, usual in _USUAL_SIZES:
        if size < limit:
            return size if size < 2 else usual
    return _USUAL_LONG_SIZE


def settings_for(problem: Problem, settings: Settings) -> Settings:
    """Return the settings under which one step of a model is dispatched."""
    return step_settings(problem, settings, _UNDOING_REWRITES)


@dataclass(frozen=True)
class _Gap:
    """Stands for one of a call's open sizes, by its number."""

    number: int


def _filled(thing: Any, sizes: Sequence[Any]) -> Any:
    if type(thing) is dict:
        return {name: _filled(each, sizes) for name, each in thing.items()}
    if type(thing) in (tuple, list):
        return type(thing)([_filled(each, sizes) for each in thing])
    return sizes[thing.number] if type(thing) is _Gap else thing


class Form(NamedTuple):
    """A step's call with gaps for its open sizes. Equal layers have equal keys."""

    key: Hashable
    operator: str
    inputs: dict[str, tuple[Any, Any]]
    params: dict[str, Any]
    constants: tuple[str, ...]

    @classmethod
    def of(cls, step: Step) -> tuple["Form", list[Size]]:
        """Return a step's form, and the sizes for its gaps."""
        inputs = {name: (tensor.shape, tensor.dtype) for name, tensor in step.inputs.items()}
        sizes = [*{size.slot: size for size in sizes_in([inputs, step.params])}.values()]
        gaps = {size.slot: _Gap(number) for number, size in enumerate(sizes)}
        inputs, params = replaced((inputs, step.params), lambda s: gaps.get(s.slot, s.value))
        operator, constants = step.problem.operator, step.problem.constants
        key = operator, constants, *inputs.items(), params_key(params) or object()
        return cls(key, operator, inputs, params, constants), sizes

    def problem_at(self, settings: Settings, sizes: Sequence[Any]) -> Problem:
        inputs = {name: TensorSpec(*each) for name, each in _filled(self.inputs, sizes).items()}
        operator, params = registry().operator(self.operator), _filled(self.params, sizes)
        with naming(operator.name):
            return problem_of_call(operator, inputs, params, settings, self.constants)


class Families:
    """Makes each family of plans once, for as long as some recording uses it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._made: WeakValueDictionary[Hashable, Family] = WeakValueDictionary()

    def of(self, form: Form, expected: Sequence[int] | None) -> Family:
        """Return the family for a form, whose kernel is chosen for these sizes if any are given."""
        key = form.key, None if expected is None else (*expected,)
        if (family := self._made.get(key)) is None:
            problem_at = functools.partial(form.problem_at, self._settings)
            settings = functools.partial(settings_for, settings=self._settings)
            family = self._made[key] = Family(problem_at, settings, expected)
        return family


@dataclass(eq=False)
class Packed:
    """Holds what a kernel made of a constant, which may itself take no weak reference."""

    content: Any


def _as_input(values: Array, problem: Problem, name: str) -> Array:
    """Widen a weight that was left in 16 bits. A plan's own cast is slow, and reorders it."""
    if values.dtype not in HALVES or problem.inputs[name].dtype != np.float32:
        return values
    inputs, params = {"data": TensorSpec(values.shape, values.dtype)}, {"to": "float32"}
    cast = restate(problem, operator="Cast", inputs=inputs, params=params, constants=())
    Dispatched(cast).compute(wide := np.empty(values.shape, np.float32), values)
    return wide


def pack(plan: Plan, step: Step) -> dict[str, Packed]:
    """Pack a step's constants, unless the same call on data of another size has done so.

    `packing` only tells apart the sizes of one call. Two nodes that share a weight may differ in
    their stride, say, and then need it packed in two ways.
    """
    problem, found = plan.problem, {}
    if not problem.constants:
        return {}
    spelling = params_key(replaced(step.params, lambda _: None))
    call = problem.operator, spelling or problem.params, problem.constants, plan.packing
    for name in problem.constants:
        tensor = step.inputs[name]
        buffer, key = tensor.buffer, (call, name, identity(tensor.place))
        assert buffer.known is not None
        if buffer.packed is None:
            buffer.packed = WeakValueDictionary()
        if (packed := buffer.packed.get(key)) is None:
            values = _as_input(buffer.known, problem, name)
            packed = buffer.packed[key] = Packed(plan.pack(name, tensor.view(values)))
            put_back([buffer.known])
        found[name] = packed
    return found
