"""Imports onnx-ir without SymPy, which takes longer than all the rest of a start.

onnx-ir needs SymPy only for arithmetic on named sizes, and still gets it when someone does that.
Nothing stands in for SymPy in `sys.modules`, so other importers of it are not affected.
"""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class _SymPy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as `inspect` and its like ask of anything
            raise AttributeError(name)
        return getattr(importlib.import_module("sympy"), name)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        names, execute = vars(module), super().exec_module

        def import_all_but_sympy(name: str, *rest: Any) -> Any:
            if name != "sympy":
                return builtins.__import__(name, *rest)
            names["__builtins__"] = vars(builtins)  # for the functions that the module defines
            return _SymPy()

        def execute_on_first_use(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            execute(module)
            names.pop("__getattr__", None)
            return getattr(module, name)

        if self.name == "onnx_ir._symbolic_shapes":
            names["__getattr__"] = execute_on_first_use
            return
        if self.name == "onnx_ir._core":
            names["__builtins__"] = vars(builtins) | {"__import__": import_all_but_sympy}
        execute(module)


@contextmanager
def sympy_deferred() -> Iterator[None]:
    """Have `_Loader` load the modules in onnx-ir's folder, if they are plain source files."""
    is_too_late = "onnx_ir" in sys.modules or "sympy" in sys.modules
    spec = None if is_too_late else importlib.util.find_spec("onnx_ir")
    is_plain = spec is not None and type(spec.loader) is SourceFileLoader
    folders = (spec.submodule_search_locations or []) if spec and is_plain else []
    for folder in folders:
        sys.path_importer_cache[folder] = FileFinder(folder, (_Loader, SOURCE_SUFFIXES))
    try:
        yield
    finally:
        for folder in folders:
            sys.path_importer_cache.pop(folder, None)
