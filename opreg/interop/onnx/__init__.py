"""Runs ONNX models.

`Session("model.onnx")` runs a whole model. `OPS` gives opreg's convolutions to ONNX's own
evaluator: `ReferenceEvaluator(model, new_ops=OPS)`.
"""

import importlib as _importlib
import typing as _typing

from opreg.interop._extras import require as _require

_require("onnx", "onnx")

if _typing.TYPE_CHECKING:
    from opreg.interop.onnx._ops import OPS
    from opreg.interop.onnx._session import Session

__all__ = ["OPS", "Session"]


def __getattr__(name: str) -> _typing.Any:
    """Import each on first use, since neither needs the other's libraries."""
    if name == "backend":
        return _importlib.import_module(f"{__name__}.backend")
    if name == "Session":
        _require("onnx_ir", "onnx")
    elif name != "OPS":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "_ops" if name == "OPS" else "_session"
    return getattr(_importlib.import_module(f"{__name__}.{module}"), name)
