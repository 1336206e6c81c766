"""Finds the device of an array, of a call, and of a name such as "cuda:1"."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from propcache import cached_property

from opreg import _registry
from opreg._config import Settings
from opreg._declare.array_handler import handler_of
from opreg._declare.device import NUMPY, Device
from opreg._declare.opt_in import named_values, takes
from opreg._errors import DTypeError, ParamError, brief, suggestion
from opreg._problem import HOST, Location, Problem
from opreg._util.arrays import is_description
from opreg._util.locks import ForkSafeLock

_DLPACK_KINDS = {2: "cuda", 10: "rocm", 14: "oneapi"}
_MOST_TYPES = 256

# For each type of array that has been met, its `Device.handle_of`. A call's key is made with it.
handle_readers: dict[type, Callable[[Any], Hashable]] = {}
_classes: dict[type, type[Device] | None] = {}
_by_handle: dict[tuple[type[Device], Hashable], Device] = {}
_by_location: dict[Location, Device] = {}
_unlisted: dict[type, type[Device]] = {}
_lock = ForkSafeLock()


def _forget_types() -> None:
    handle_readers.clear()
    _classes.clear()


_registry.on_change(_forget_types)


class _Unlisted(Device):
    """A device of a library of the standard that no plugin knows. Tiny arrays show what it is."""

    def name(self) -> str:
        with suppress(Exception):
            kind, number = self.xp.empty(1, device=self.handle).__dlpack_device__()
            return f"{_DLPACK_KINDS[kind]}:{number}"
        return super().name()

    @cached_property
    def is_mutable(self) -> bool:  # type: ignore[override]
        """The standard promises neither views nor writing."""
        with suppress(Exception):
            whole = self.xp.zeros((1, 2), device=self.handle)
            self.part(self.permute(self.reshape(whole, (2, 1)), (1, 0)), slice(1))[...] = 1
            return bool(whole[0, 0] == 1)
        return False


def _unlisted_class(array: Any) -> type[Device] | None:
    is_standard = hasattr(array, "__array_namespace__") and hasattr(array, "device")
    if not is_standard or isinstance(array, np.ndarray | np.generic):
        return None
    if not all(isinstance(each, Hashable) for each in (array.device, array.dtype)):
        return None  # no plan could be found by them
    xp = array.__array_namespace__()

    class Unlisted(_Unlisted):
        library = type(array).__module__.partition(".")[0]

        @classmethod
        def namespace(cls) -> Any:
            return xp

    return _unlisted.setdefault(type(array), Unlisted)


def _class_of(array: Any) -> type[Device] | None:
    kind = type(array)
    handler = handler_of(reversed(_registry.current().handlers.values()), (array,))
    found = handler.device if handler else _unlisted_class(array)
    if len(_classes) >= _MOST_TYPES:
        _forget_types()
    _classes[kind] = found
    if found is not None:
        handle_readers[kind] = found.handle_of
    return found


def _device(cls: type[Device], handle: Hashable) -> Device:
    if (known := _by_handle.get((cls, handle))) is not None:
        return known
    device = cls(handle)
    with _lock:
        if (known := _by_handle.setdefault((cls, handle), device)) is device:
            # A problem has only the location, so two devices of one name are numbered.
            while type(_by_location.get(device.location)) is cls:
                device.location = device.location._replace(number=(device.location.number or 0) + 1)
            _by_location[device.location] = device
    return known


def device_of(thing: Any) -> Device:
    """Return the `Device` of a problem or of an array. What NumPy reads has NumPy's."""
    if type(thing) is np.ndarray:
        return NUMPY
    if type(thing) is Problem:
        return opened(thing.location)
    if (cls := _classes.get(type(thing), Device)) is Device:
        cls = _class_of(thing)
    return NUMPY if cls is None else _device(cls, cls.handle_of(thing))


def _listed() -> dict[str, type[Device]]:
    handlers = _registry.current().handlers.values()
    return {each.device.library: each.device for each in handlers if each.device}


def _present(location: Location) -> Device:
    if (cls := _listed().get(location.library)) is None:
        devices = [*_by_location.values(), NUMPY]
    else:
        try:
            devices = [_device(cls, handle) for handle in cls.handles(location.kind)]
        except ImportError as error:
            raise ParamError(f"the device {location} needs a library: {error}") from None
    for each in devices:
        if location in (each.location, each.location._replace(number=None)):
            return each
    raise ParamError(f"this machine has no device {location}")


def opened(location: Location) -> Device:
    """Return the device at a location, importing its library, or raise `ParamError`."""
    if location == HOST:
        return NUMPY
    known = _by_location.get(location)
    is_current = known is not None and _listed().get(location.library) in (None, type(known))
    return known if known is not None and is_current else _present(location)


def _is_installed(library: str) -> bool:
    return sys.modules.get(library) is not None or importlib.util.find_spec(library) is not None


def known_locations() -> Iterator[Location]:
    """Yield each kind of device of each library, with the installed libraries first."""
    yield HOST
    for cls in sorted(_listed().values(), key=lambda cls: not _is_installed(cls.library)):
        yield from (Location(cls.library, kind) for kind in cls.kinds)
    yield from (each for each in [*_by_location] if each.library not in _listed())


def _kinds_that_kernels_name() -> Iterator[str]:
    registry = _registry.current()
    for name, kernels in registry.kernels.items():
        for kernel in kernels:
            yield from named_values(registry.operators[name], kernel, "device")


def locations_named(device: Any) -> list[Location]:
    """Return what a `device=` may mean, the likeliest first. It imports nothing."""
    if not isinstance(device, str):
        for library, cls in _listed().items():
            if type(device).__module__.startswith(library) and not hasattr(device, "shape"):
                with suppress(AttributeError, TypeError):
                    location = cls(device).location
                    return [HOST if location.kind == "cpu" else location]
        raise ParamError(f"device takes a name such as 'cuda' or 'cuda:1', got {brief(device)}")
    words = device.split(":")
    is_numbered = len(words) > 1 and words[-1].isdecimal() and len(words[-1]) < 10
    number = int(words.pop()) if is_numbered else None
    known = [*known_locations()]
    if words == ["cpu"] or words == ["numpy", "cpu"]:
        return [HOST]
    if found := [each for each in known if words in ([each.kind], [each.library, each.kind])]:
        return [each if number is None else each._replace(number=number) for each in found]
    kinds = {*_kinds_that_kernels_name()}
    if len(words) == 1 and words[0] in kinds:
        return [Location("unknown", words[0], number)]
    names = {str(each) if len(words) > 1 else each.kind for each in known} | kinds
    hint = suggestion("cuda" if device == "gpu" else device, names)
    raise ParamError(f"there is no device {brief(device)}; {hint}")


def first_present(locations: Iterable[Location]) -> Device:
    """Return the first of some devices that this machine has, or raise `ParamError`."""
    reasons = []
    for location in locations:
        try:
            return _present(location)
        except ParamError as error:
            reasons.append(str(error))
    raise ParamError("; ".join(reasons))


@functools.lru_cache(maxsize=64)
def _is_taken_by(registry: _registry.Registry, backend: str, location: Location) -> bool:
    return any(
        takes(registry.operators[name], kernel, location)
        for name, kernels in registry.kernels.items()
        for kernel in kernels
        if backend in (kernel.name, kernel.backend)
    )


_registry.on_change(_is_taken_by.cache_clear)


def device_of_call(arrays: Mapping[str, Any], settings: Settings, *backends: str) -> Device:
    """Return the device on which a call runs, or refuse inputs that are on two.

    Arrays in the CPU's memory are read as NumPy's, unless the forced backend names their library.
    If `backends` are given, each of those must.
    """
    for each in arrays.values():
        if device_of(each) is not NUMPY:
            break
    else:
        return NUMPY
    devices = {name: device_of(each) for name, each in arrays.items() if each is not None}
    listed = (each for each in devices.values() if not isinstance(each, _Unlisted))
    roaming = (each for each in listed if each.handle is None and not each.is_mutable)
    if anywhere := next(roaming, None):
        devices = {n: anywhere if type(d) is type(anywhere) else d for n, d in devices.items()}
    (name, device), *others = devices.items()
    odd = next((pair for pair in others if pair[1] is not device), None)
    if not anywhere and all(each.location.kind == "cpu" for each in devices.values()):
        forced, location = backends or [*filter(None, [settings.backend])], device.location
        is_taken = forced and all(_is_taken_by(_registry.current(), n, location) for n in forced)
        return device if not odd and (is_taken or settings.location == location) else NUMPY
    if odd:
        raise apart(name, device, *odd)
    return device


def apart(name: str, device: Device, other_name: str, other: Device) -> DTypeError:
    return DTypeError(
        f"{name} is on {device.location}, but {other_name} is on {other.location}; "
        "opreg copies nothing between devices or their libraries, so move one of them"
    )


def described(
    given: Mapping[str, Any], settings: Settings, *backends: str
) -> tuple[dict[str, Any], Settings]:
    """Put specs in the place of a device's arrays, and return the settings for such a call."""
    arrays = {name: each for name, each in given.items() if not is_description(each)}
    device = device_of_call(arrays, settings, *backends)
    specs = {} if device is NUMPY else {name: device.spec_of(a) for name, a in arrays.items()}
    return {**given, **specs}, settings_on(device, settings)


def settings_on(device: Device, settings: Settings) -> Settings:
    """Return the settings under which a call on this device is planned."""
    location = None if device is NUMPY else device.location
    return settings if settings.location == location else settings._replace(location=location)
