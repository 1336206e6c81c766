"""Copies objects that hold open sizes, with other numbers in their places."""

import gc
from array import array
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from functools import lru_cache, partial
from operator import itemgetter
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

from opreg._sizes.size import Size, settled

Thing = TypeVar("Thing")
_Steady = tuple[dict[Any, Any], list[Any]]

_SCALARS = frozenset({int, float, bool, str, bytes, type(None)})
_SEQUENCES = (tuple, list)
_NESTED = (*_SEQUENCES, dict)


class UncopyableError(Exception):
    """An open size lies where a `Template` cannot replace it."""


class Sizeless:
    """Marks a large object that never holds an open size, and so need not be searched."""

    __slots__ = ()


class Resizable:
    """An object that makes its own copy for other sizes, such as a record for compiled code."""

    def resized(self, values: "array[int]") -> Any:
        """Return what takes its place, given the value of each slot of its sizes' tape."""
        raise NotImplementedError


_OPAQUE = (Sizeless, type, ModuleType, BuiltinFunctionType, Enum, str, array, np.ndarray, np.dtype)


def replaced(thing: Any, change: Callable[[Size], Any]) -> Any:
    """Apply a function to each size in nested tuples, lists and dicts."""
    kind = type(thing)
    if kind is Size:
        return change(thing)
    if kind is tuple or kind is list:
        return kind([each if type(each) is int else replaced(each, change) for each in thing])
    if kind is dict:
        return {name: replaced(each, change) for name, each in thing.items()}
    return thing


def has_sizes(thing: Any) -> bool:
    """Say whether nested tuples, lists and dicts hold a `Size`, open or not."""
    if not isinstance(thing, _NESTED):
        return type(thing) is Size
    parts = thing.values() if isinstance(thing, dict) else thing
    return not _SCALARS.issuperset(map(type, parts)) and any(map(has_sizes, parts))


def sizes_in(thing: Any) -> list[Size]:
    """List the open sizes in nested tuples, lists and dicts."""
    if type(thing) is Size:
        return [thing] if thing.is_open else []
    if type(thing) is dict:
        thing = [*thing.values()]
    if not isinstance(thing, _SEQUENCES):
        return []
    found = []
    for each in thing:
        if type(each) is Size:
            found += [each] * each.is_open
        elif type(each) not in _SCALARS:
            found += sizes_in(each)
    return found


def identity(thing: Any) -> Hashable:
    """Return a key for nested tuples and lists, in which a size equals only the same formula.

    To hash a size itself would fix it.
    """
    if type(thing) is Size:
        return (Size, thing.slot) if thing.is_open else thing.value
    if isinstance(thing, _SEQUENCES):
        return tuple([each if type(each) is int else identity(each) for each in thing])
    key: Hashable = thing
    return key


def _object(kind: type, fixed: dict[str, Any], names: Sequence[str], parts: Sequence[Any]) -> Any:
    twin: Any = object.__new__(kind)
    attributes = fixed.copy()
    attributes.update(zip(names, parts))  # noqa: B905, as a keyword would slow this
    object.__setattr__(twin, "__dict__", attributes)
    return twin


def _tuple(kind: type, count: int, fixed: dict[str, Any], names: Sequence[str], parts: Any) -> Any:
    twin: Any = tuple.__new__(kind, parts[:count])
    twin.__dict__.update(fixed)
    twin.__dict__.update(zip(names, parts[count:], strict=False))
    return twin


def _dict(fixed: dict[Any, Any], names: Sequence[Any], parts: Sequence[Any]) -> Any:
    return fixed | dict(zip(names, parts, strict=False))


def _partial(parts: Sequence[Any]) -> Any:
    function, arguments, keywords = parts
    return partial(function, *arguments, **keywords)


def _getter(places: Sequence[int]) -> Callable[[Any], Any]:
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


class _Planner:
    """Lists the steps that copy an object. Each part has a place in one list, or else None.

    The first item of that list is the tape's values.
    """

    def __init__(self) -> None:
        self.parts: list[Any] = [None]
        self.sizes: list[tuple[int, int]] = []  # (place, slot)
        self.steps: list[tuple[int, Callable[[Any], Any], Callable[[Any], Any]]] = []
        self._places: dict[int, int | None] = {}
        self._under_way: set[int] = set()
        self._kept: list[Any] = []  # so that no id is used twice

    def _new(self, part: Any = None) -> int:
        self.parts.append(part)
        return len(self.parts) - 1

    def place(self, thing: Any) -> int | None:
        """Return where the copy of a thing will be, or None if it can be shared."""
        if type(thing) in _SCALARS or isinstance(thing, _OPAQUE):
            return None
        if type(thing) is tuple and _SCALARS.issuperset(map(type, thing)):
            return None
        if (key := id(thing)) in self._under_way:
            _check_bare(thing, set())
        elif key not in self._places:
            self._kept.append(thing)
            self._under_way.add(key)
            self._places[key] = self._planned(thing)
            self._under_way.remove(key)
        return self._places.get(key)

    def _all(self, things: Sequence[Any], is_needed: bool = False) -> list[int]:
        """Return a place for each of several things, unless all can be shared."""
        places = [None if type(each) in _SCALARS else self.place(each) for each in things]
        if not is_needed and not any(places):
            return []
        return [place or self._new(thing) for place, thing in zip(places, things, strict=True)]

    def _changing(self, items: dict[Any, Any]) -> tuple[_Steady, list[int]]:
        """Return a dict without what changes, the names of that, and its places."""
        places = {
            name: place
            for name, each in items.items()
            if type(each) not in _SCALARS and (place := self.place(each))
        }
        return (items | dict.fromkeys(places), [*places]), [*places.values()]

    def _planned(self, thing: Any) -> int | None:
        if type(thing) is Size:
            place = self._new(settled(thing))
            self.sizes += [(place, thing.slot)] * thing.is_open
            return place
        if type(thing) is Deferred:
            template = Template(thing())
            return self._from_values(partial(_deferred, template)) if template.is_open else None
        if isinstance(thing, Resizable):
            return self._from_values(thing.resized)
        make, places = self._taken_apart(thing)
        if not places:
            return None
        self.steps.append((place := self._new(), make, _getter(places)))
        return place

    def _from_values(self, make: Callable[[Any], Any]) -> int:
        self.steps.append((place := self._new(), make, itemgetter(0)))
        return place

    def _taken_apart(self, thing: Any) -> tuple[Callable[[Any], Any], list[int]]:
        """Return what makes a copy out of parts, and their places if any part changes."""
        kind: Any = type(thing)
        if isinstance(thing, tuple) and hasattr(thing, "__dict__"):
            steady, places = self._changing(vars(thing))
            return partial(_tuple, kind, len(thing), *steady), self._all(
                thing, bool(places)
            ) + places
        if kind in (tuple, list):
            return kind, self._all(thing)
        if isinstance(thing, tuple):
            return partial(tuple.__new__, kind), self._all(thing)
        if kind is partial:
            return _partial, self._all([thing.func, thing.args, thing.keywords])
        if kind is MethodType:
            return lambda parts: MethodType(*parts), self._all([thing.__func__, thing.__self__])
        if kind is dict:
            steady, places = self._changing(thing)
            return partial(_dict, *steady), places
        if kind.__new__ is object.__new__ and _has_only_a_dict(kind):
            steady, places = self._changing(vars(thing))
            return partial(_object, kind, *steady), places
        _check_bare(thing, set())
        return kind, []


def _check_bare(thing: Any, seen: set[int]) -> None:
    """Refuse open sizes in something that cannot be copied, such as a closure."""
    if isinstance(thing, Resizable) or (type(thing) is Size and thing.is_open):
        raise UncopyableError
    if not (type(thing) in _SCALARS or isinstance(thing, (Size, *_OPAQUE)) or id(thing) in seen):
        seen.add(id(thing))
        parts: Sequence[Any] = gc.get_referents(thing)
        if isinstance(thing, FunctionType):  # whose globals would lead to everything
            parts = thing.__closure__, thing.__defaults__, thing.__kwdefaults__, vars(thing)
        for part in parts:
            _check_bare(part, seen)


@lru_cache(maxsize=256)
def _has_only_a_dict(kind: type) -> bool:
    has_slots = any(getattr(base, "__slots__", ()) for base in kind.__mro__)
    return bool(kind.__dictoffset__) and not has_slots


class Deferred(Generic[Thing]):
    """Holds something that most calls never read, so that it is copied only for one that does."""

    __slots__ = ("_source", "_thing")

    def __init__(
        self, thing: Thing, source: "tuple[Template[Thing], array[int]] | None" = None
    ) -> None:
        self._thing, self._source = thing, source

    def __call__(self) -> Thing:
        if (source := self._source) is not None:
            self._thing, self._source = source[0].at(source[1]), None
        return self._thing


def _deferred(template: "Template[Any]", values: "array[int]") -> Deferred[Any]:
    return Deferred(None, (template, values))


class Template(Generic[Thing]):
    """Copies an object for other sizes. The parts that hold no open size are shared.

    It looks into tuples, lists, dicts, partials and the attributes of plain objects. An open size
    anywhere else, or in a cycle, raises `UncopyableError`.
    """

    def __init__(self, thing: Thing) -> None:
        planner = _Planner()
        self._place = planner.place(thing)
        self.is_open = self._place is not None
        self._parts = planner.parts if self._place else [thing]
        self._sizes, self._steps = planner.sizes, planner.steps

    def at(self, values: "array[int]") -> Thing:
        """Return the copy for the values that the sizes' tape gave."""
        parts = self._parts.copy()
        if self._place:
            parts[0] = values
        for place, slot in self._sizes:
            parts[place] = values[slot]
        for place, make, get in self._steps:
            parts[place] = make(get(parts))
        made: Thing = parts[self._place or 0]
        return made
