"""Compiles a generator, for one variant at a time, or finds its code in the cache."""

import ctypes
import functools
import hashlib
import inspect
import itertools
import sys
from collections.abc import Callable
from importlib import resources
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources.abc import Traversable
from typing import Any, Self

from opreg.activation import Activation
from opreg.elementwise import Formula
from opreg.extend import fewer_collections, progress
from opreg_numba._jit import code_cache, codegen, ir, records
from opreg_numba._shelter import sheltered

# The formulas that are compiled lie in opreg itself.
_GENERATORS = (
    "opreg_numba",
    *(each.__module__.rpartition(".")[0] for each in (Activation, Formula)),
)
# Routines read Python's objects, whose layout differs between builds, as in a free-threaded one.
_PYTHON_ABI = (EXTENSION_SUFFIXES[:1], object.__basicsize__, tuple.__basicsize__)
_numbers = itertools.count(1)


def _sources(folder: Traversable) -> bytes:
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    code = [entry.read_bytes() for entry in entries if entry.name.endswith((".py", ".pyc"))]
    below = [_sources(entry) for entry in entries if entry.is_dir() and entry.name != "__pycache__"]
    return b"".join(code + below)


@functools.cache
def _digest_of_generators() -> str | None:
    """Return a digest of the code that emits IR, or None if it is not in files that can be read."""
    if getattr(sys, "frozen", False):
        return None  # any files that a frozen app has need not be the code that runs
    try:
        sources = [_sources(resources.files(package)) for package in _GENERATORS]
    except OSError:
        return None
    return hashlib.sha256(b"".join(sources)).hexdigest() if all(sources) else None


class Routine:
    """Turns a function `emit(variant, *arguments)` that emits IR into a compiled function.

    The variant holds what is known at compile time: it is `Vectors`, a named tuple of plain values
    that has `vectors`, or None. The other arguments exist at run time, and their annotations say
    how to read them, as a record's do. `emit` may return an `Int`.
    """

    def __init__(self, emit: Callable[..., Any], level: int = 3) -> None:
        self._emit, self._level = emit, level
        self._arity = emit.__code__.co_argcount - 1
        self._compiled: dict[Any, int] = {}

    @classmethod
    def light(cls, emit: Callable[..., Any]) -> Self:
        """Optimise at LLVM's first level, in half the time, where the higher ones gain nothing."""
        return cls(emit, level=1)

    @classmethod
    def plain(cls, emit: Callable[..., Any]) -> Self:
        """Skip nearly all of the optimiser, for a routine that has no hot loop of its own."""
        return cls(emit, level=0)

    def compile(self, variant: Any = None) -> int:
        """Return the address of the machine code, which stays loaded for good."""
        if variant not in self._compiled:
            with sheltered():
                if variant not in self._compiled:
                    self._compiled[variant] = self._load_or_build(variant)
        return self._compiled[variant]

    def function(self, variant: Any = None) -> Callable[..., int]:
        """Return the routine for Python to call with words, without the GIL."""
        words = [ctypes.c_void_p] * self._arity  # ctypes converts an int to this the soonest
        return ctypes.CFUNCTYPE(ctypes.c_int64, *words)(self.compile(variant))

    def _load_or_build(self, variant: Any) -> int:
        name = self._emit.__name__.strip("_")
        # The IR identifies the code just as well as its source, but takes time to emit.
        origin = _digest_of_generators() or str(self._module(name, variant))
        identity = repr((self._emit.__module__, variant, origin, _PYTHON_ABI, codegen.describe()))
        symbol = f"{name}_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
        path = code_cache.path_of(symbol)
        if code := code_cache.load(path):
            return codegen.load(symbol, code)
        with progress(f"compiling routine {next(_numbers)}, {name} (only once on a machine)"):
            with fewer_collections():
                text = str(self._module(symbol, variant))
            return codegen.build(symbol, self._arity, text, self._level, path)

    def _module(self, symbol: str, variant: Any) -> Any:
        parameters = list(inspect.signature(self._emit).parameters.values())[1:]
        types = variant and getattr(variant, "vectors", variant).types
        with ir.function(symbol, len(parameters)) as (module, words, result):
            arguments = [
                records.read(parameter.annotation, word, types)
                for parameter, word in zip(parameters, words, strict=True)
            ]
            returned = self._emit(variant, *arguments)
            if returned is not None:
                result.value = returned
        return module
