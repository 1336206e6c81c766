"""Runs ONNX models: `Session("model.onnx").run(None, feeds)`.

A model goes through the folders in this order:

| folder | job |
| --- | --- |
| `_reading` | checks a file, and turns it into a graph |
| `_passes` | folds and fuses the graph's nodes, once for all sizes |
| `_lowering` | turns each node into calls of registered operators, for the sizes at hand |
| `_engine` | records and replays those calls, and runs the nodes that no operator takes |
"""

import importlib as _importlib
import typing as _typing

from opreg.interop._extras import require as _require

_require("onnx", "onnx")
_require("onnx_ir", "onnx")

from opreg.interop.onnx._session import Session  # noqa: E402 (a missing library is named first)

__all__ = ["Session"]


def __getattr__(name: str) -> _typing.Any:
    """Import `backend` on first use, since only ONNX's test runner needs it."""
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.backend")
