"""An operator with its constant inputs and parameters fixed."""

import copy
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from opreg import _registry
from opreg._config import Settings, current_settings
from opreg._declare.operator import split_arguments
from opreg._dispatch.inference import MissingInputError, make_problem
from opreg._errors import DTypeError, OpregError, ParamError, naming
from opreg._execute.families import Plans
from opreg._execute.invoke import find_handler, invoke_foreign
from opreg._execute.plan import Plan
from opreg._problem import Array
from opreg._util.arrays import as_array, as_spec
from opreg._util.locks import ForkSafeLock
from opreg._util.plan_cache import PlanCache

_MAX_PACKINGS = 16  # a kernel may pack in another way for each size, as a transform's spectrum is


class _Ready(NamedTuple):
    """A plan and its argument list. The constants are packed, and a call fills in the `slots`."""

    plan: Plan
    arguments: list[Any]
    slots: list[int]


class Bound:
    """What `bind` returns. Call it with the inputs that are not constant.

    Threads may share one, and it pickles.
    """

    def __init__(
        self, operator: str, constants: dict[str, Array], params: dict[str, Any], settings: Settings
    ) -> None:
        self._operator = operator
        self._constants: dict[str, Array] | None = constants
        self._params = params
        self._settings = settings
        self._plans, self._first_free = Plans(), ""
        self._ready: PlanCache[_Ready] = PlanCache()
        self._packed: dict[Hashable, dict[str, Any]] = {}
        self._lock = ForkSafeLock()

    def __call__(
        self, /, *inputs: Any, out: Any = None, accumulate: bool = False, **named: Any
    ) -> Array:
        """Run the operator. `out` and `accumulate` are as in `invoke`."""
        if len(inputs) == 1 and type(data := inputs[0]) is np.ndarray and not named:
            ready = self._ready.get((data.shape, data.dtype))
            if ready is None or ready.plan.registry is not _registry.current():
                name = self._first_free = self._first_free or next(iter(self._by_name(inputs, {})))
                ready = self._prepare({name: data}, (data.shape, data.dtype))
            arguments = ready.arguments.copy()
            arguments[ready.slots[0]] = data
            return ready.plan.run(arguments, out, accumulate)
        given = self._by_name(inputs, named)
        if handler := find_handler((), given):
            named = given | self._live_constants() | self._params
            settings = self._settings
            return invoke_foreign(handler, self._operator, (), named, settings, out, accumulate)
        with naming(self._operator):
            arrays = {n: as_array(n, value) for n, value in given.items() if value is not None}
        key: tuple[Any, ...] = tuple(x for a in arrays.values() for x in (a.shape, a.dtype))
        if list(arrays) != list(given)[:1]:
            key += tuple(arrays)
        ready = self._ready.get(key)
        if ready is None or ready.plan.registry is not _registry.current():
            ready = self._prepare(arrays, key)
        arguments = ready.arguments.copy()
        for slot, array in zip(ready.slots, arrays.values(), strict=True):
            arguments[slot] = array
        return ready.plan.run(arguments, out, accumulate)

    def _live_constants(self) -> dict[str, Array]:
        constants = self._constants
        if constants is None:
            raise OpregError(f"{self._operator}: this bound operator has been released")
        return constants

    def _by_name(self, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        """Return each input that is not constant, in order, with None for those left out."""
        constants = self._live_constants()
        operator = _registry.current().operator(self._operator)
        free = [name for name in operator._input_names if name not in constants]
        if len(positional) > len(free) or not set(named) <= set(free[len(positional) :]):
            raise ParamError(
                f"{operator.name}: this bound operator takes only ({', '.join(free)}), got "
                f"{len(positional)} in order and {list(named)} by name; parameters and backend= "
                "go to bind"
            )
        return dict.fromkeys(free) | dict(zip(free, positional, strict=False)) | named

    def _prepare(self, arrays: dict[str, Array], key: Hashable) -> _Ready:
        """Plan for these inputs, pack the constants if need be, and keep that under a key."""
        operator, constants = _registry.current().operator(self._operator), self._live_constants()
        inputs = arrays | constants
        plan = self._plans.get(operator, inputs, self._params, self._settings, [*constants])
        with self._lock:
            self._live_constants()  # raises if another thread has released it meanwhile
            if (packed := self._packed.get(plan.packing)) is None:
                if len(self._packed) == _MAX_PACKINGS:
                    self._packed.clear()
                    self._ready.clear()
                packed = {name: plan.pack(name, array) for name, array in constants.items()}
                self._packed[plan.packing] = packed
            names = plan.argument_names
            ready = _Ready(plan, [*map(packed.get, names)], [*map(names.index, arrays)])
            self._ready.put(key, ready, plan.nbytes)
        return ready

    def release(self) -> None:
        """Give back the constants, packed and not. Running calls finish; later ones raise."""
        with self._lock:
            self._constants = None
            self._packed.clear()
            self._plans.clear()
            self._ready.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self._operator, self._live_constants(), self._params, self._settings)

    def __repr__(self) -> str:
        constants = self._constants
        if constants is None:
            return f"<bound {self._operator}, released>"
        held = ", ".join(f"{name} {as_spec(name, array)}" for name, array in constants.items())
        return f"<bound {self._operator}({held})>"


def _constant(name: str, value: Any) -> Array:
    array = as_array(name, value)
    if array.dtype == object and (handler := find_handler((value,), {})):
        raise DTypeError(
            f"bind cannot hold {name}, of type {handler.array_type}, as a constant; "
            "pass it with each call"
        )
    return array.copy()


def bind(operator: str, /, *, backend: str | None = None, **arguments: Any) -> Bound:
    """Fix an operator's parameters and its constant inputs, such as weights, for many calls.

    The constants are copied, and the `config` in force is kept. The result takes the other inputs
    at any size. Each kernel packs the constants once, at its first use.

    >>> with bind("Convolution", weight=np.ones((4, 3, 3, 3)), pad="same") as conv:
    ...     conv(np.ones((1, 3, 8, 8))).shape
    (1, 4, 8, 8)
    """
    registry, settings = _registry.current(), current_settings(backend)
    declared = registry.operator(operator)
    registry.check_backend(declared.name, settings.backend)
    with naming(declared.name):
        given, params = split_arguments(declared, (), arguments)
        constants = {name: _constant(name, value) for name, value in given.items()}
        specs = {name: as_spec(name, array) for name, array in constants.items()}
        with suppress(MissingInputError):
            make_problem(declared, specs, params, settings)  # reports bad parameters now
        for name in filter(constants.__contains__, declared._value_checks):
            declared._value_checks[name](name, constants[name])
        return Bound(operator, constants, copy.deepcopy(params), settings)
