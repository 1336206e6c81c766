"""Runs ONNX models: `Session("model.onnx").run(None, feeds)`."""

# A model goes through _reading, _passes, _lowering and _engine, in that order.

import importlib as _importlib
import typing as _typing

from opreg.extend import fewer_collections as _fewer_collections
from opreg.interop._extras import require as _require
from opreg.interop.onnx._sympy import sympy_deferred as _sympy_deferred

with _fewer_collections(is_lasting=True):
    _require("onnx", "onnx")
    with _sympy_deferred():
        _require("onnx_ir", "onnx")
    from opreg.interop.onnx._session import Session

__all__ = ["Session"]


def __getattr__(name: str) -> _typing.Any:
    """Import `backend` on first use, since only ONNX's test runner needs it."""
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.backend")
