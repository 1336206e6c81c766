"""An operator with its constant inputs and parameters fixed."""

import copy
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from opreg import _registry
from opreg._config import Settings, current_settings
from opreg._declare.device import NUMPY, Device
from opreg._declare.operator import split_arguments
from opreg._dispatch.devices import apart, device_of, device_of_call, handle_readers, settings_on
from opreg._dispatch.inference import MissingInputError, make_problem
from opreg._errors import DTypeError, OpregError, ParamError, naming
from opreg._execute import results
from opreg._execute.families import Plans
from opreg._execute.invoke import find_handler, invoke_foreign
from opreg._execute.plan import Plan
from opreg._problem import Array
from opreg._util.arrays import as_array
from opreg._util.locks import ForkSafeLock
from opreg._util.plan_cache import PlanCache

_NDARRAY = frozenset([np.ndarray])
_MAX_PACKINGS = 16  # a kernel may pack in another way for each size, as a transform's spectrum is


class _Ready(NamedTuple):
    """A plan and its argument list. The constants are packed, and a call fills in the `slots`."""

    plan: Plan
    arguments: list[Any]
    slots: list[int]

    def run(self, arrays: Iterable[Any], out: Any, accumulate: Any) -> Array:
        arguments = self.arguments.copy()
        for slot, array in zip(self.slots, arrays, strict=True):
            arguments[slot] = array
        return self.plan.run(arguments, out, accumulate)


def _key_on_device(array: Any) -> tuple[Any, ...]:
    return device_of(array), array.shape, array.dtype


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
        self._device = device_of(next(iter(constants.values()), None))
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
        is_lone = len(inputs) == 1 and not named and type(inputs[0]) in handle_readers
        ready = self._ready.get(_key_on_device(inputs[0])) if is_lone else None
        if ready is not None and ready.plan.registry is _registry.current():
            return ready.run(inputs, out, accumulate)
        given = self._by_name(inputs, named)
        arrays = {name: value for name, value in given.items() if value is not None}
        device = self._device
        if device is not NUMPY or not _NDARRAY.issuperset(map(type, arrays.values())):
            if handler := find_handler((), given):
                named = given | self._live_constants() | self._params
                settings = self._settings
                return invoke_foreign(handler, self._operator, (), named, settings, out, accumulate)
            if (device := self._device_for(arrays)) is NUMPY:
                with naming(self._operator):
                    arrays = {name: as_array(name, value) for name, value in arrays.items()}
        key: tuple[Any, ...]
        if device is NUMPY:
            key = tuple(x for a in arrays.values() for x in (a.shape, a.dtype))
        else:
            key = tuple(x for a in arrays.values() for x in _key_on_device(a))
        if list(arrays) != list(given)[:1]:
            key += tuple(arrays)
        ready = self._ready.get(key)
        if ready is None or ready.plan.registry is not _registry.current():
            ready = self._prepare(arrays, key)
        return ready.run(arrays.values(), out, accumulate)

    def _device_for(self, arrays: dict[str, Any]) -> Device:
        """Return the device of a call with these inputs."""
        if all(device_of(each) is self._device for each in arrays.values()):
            return self._device
        constants = self._live_constants()
        with naming(self._operator):
            device = device_of_call(arrays | constants, self._settings)
            if constants and device not in (NUMPY, self._device):
                # Packed under a trace, the constants would be of no use after it.
                raise apart(next(iter(constants)), self._device, "a traced input", device)
        return device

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
        device = self._device_for(arrays)
        with naming(self._operator):
            if device is not self._device:  # they are in the CPU's memory, beside NumPy's
                constants = {name: as_array(name, each) for name, each in constants.items()}
            inputs = arrays | constants
            specs = inputs if device is NUMPY else {n: device.spec_of(a) for n, a in inputs.items()}
        settings = settings_on(device, self._settings)
        plan = self._plans.get(operator, specs, self._params, settings, [*constants])
        with self._lock:
            self._live_constants()  # raises if another thread has released it meanwhile
            if (packed := self._packed.get(plan.packing)) is None:
                if len(self._packed) == _MAX_PACKINGS:
                    self._packed.clear()
                    self._ready.clear()
                packed = {name: plan.pack(name, array) for name, array in constants.items()}
                device.wait(*packed.values())  # the next call may be on another stream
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
        results.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self._operator, self._live_constants(), self._params, self._settings)

    def __repr__(self) -> str:
        constants, device = self._constants, self._device
        if constants is None:
            return f"<bound {self._operator}, released>"
        held = ", ".join(f"{name} {device.spec_of(array)}" for name, array in constants.items())
        where = "" if device is NUMPY else f" on {device.location}"
        return f"<bound {self._operator}({held}){where}>"


def _constant(name: str, value: Any, device: Device) -> Any:
    if device is not NUMPY:
        with device.lasting():
            return device.copy(value)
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
    at any size. Each kernel packs the constants once, at its first use. If they are on a device,
    it takes inputs on that one.

    >>> with bind("Convolution", weight=np.ones((4, 3, 3, 3)), pad="same") as conv:
    ...     conv(np.ones((1, 3, 8, 8))).shape
    (1, 4, 8, 8)
    """
    registry, settings = _registry.current(), current_settings(backend)
    declared = registry.operator(operator)
    registry.check_backend(declared.name, settings.backend)
    with naming(declared.name):
        given, params = split_arguments(declared, (), arguments)
        device = device_of_call(given, settings)
        constants = {name: _constant(name, value, device) for name, value in given.items()}
        device.wait(*constants.values())  # the calls may be on another stream
        specs = {name: device.spec_of(array) for name, array in constants.items()}
        with suppress(MissingInputError):
            make_problem(declared, specs, params, settings)  # reports bad parameters now
        for name in filter(constants.__contains__, declared._value_checks):
            if device.has_values:
                declared._value_checks[name](name, device.to_numpy(constants[name]))
        return Bound(operator, constants, copy.deepcopy(params), settings)
