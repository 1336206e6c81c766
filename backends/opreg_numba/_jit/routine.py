"""Compiles a generator, for one variant at a time, on Numba's code generator.

Whole loop nests are emitted as IR, so Numba's front end is not needed. That spares its type
inference on a cold cache, and the loading of its typing tables in every later process.
"""

import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

import llvmlite
import numba
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from opreg_numba._jit import ir, records, store

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of a compilation would find LLVM locked for good.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _codegen() -> Any:
    return JITCPUCodegen("opreg")


def _sources(folder: Traversable) -> bytes:
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    code = [entry.read_bytes() for entry in entries if entry.name.endswith((".py", ".pyc"))]
    below = [_sources(entry) for entry in entries if entry.is_dir() and entry.name != "__pycache__"]
    return b"".join(code + below)


@functools.cache
def _environment() -> str:
    """Describe all that machine code depends on, beside its variant."""
    # The formulas that are compiled lie in opreg itself.
    packages = ("opreg_numba", "opreg.activation", "opreg._tensor.elementwise")
    sources = b"".join(_sources(resources.files(package)) for package in packages)
    generators = hashlib.sha256(sources).hexdigest()
    return repr((generators, numba.__version__, llvmlite.__version__, _codegen().magic_tuple()))


class Routine:
    """Turns a function `emit(variant, *arguments)` that emits IR into a compiled function.

    The variant holds what is known at compile time: it is `Vectors`, a named tuple of plain values
    that has `vectors`, or None. The other arguments exist at run time, and their annotations say
    how to read them, as a record's do. `emit` may return an `Int`.
    """

    def __init__(self, emit: Callable[..., Any]) -> None:
        self._emit = emit
        self._compiled: dict[Any, tuple[int, Any]] = {}

    def compile(self, variant: Any = None) -> int:
        """Return the address of the machine code, which stays loaded for good."""
        if variant not in self._compiled:
            with global_compiler_lock:
                if variant not in self._compiled:
                    self._compiled[variant] = self._load_or_build(variant)
        return self._compiled[variant][0]

    def _load_or_build(self, variant: Any) -> tuple[int, Any]:
        name = self._emit.__name__.strip("_")
        identity = f"{self._emit.__module__} {variant!r} {_environment()}"
        symbol = f"{name}_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
        if stored := store.load(symbol):
            library = _codegen().unserialize_library((symbol, "object", stored))
        else:
            library = _codegen().create_library(symbol)
            library.enable_object_caching()
            library.add_ir_module(self._module(symbol, variant))
            library.finalize()
            store.save(symbol, *library.serialize_using_object_code()[2])
        return library.get_pointer_to_function(symbol), library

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
