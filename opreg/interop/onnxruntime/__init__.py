"""Stands in for ONNX Runtime: `import opreg.interop.onnxruntime as ort`, or call `enable()`.

`InferenceSession` runs on opreg's kernels. Any other name in this module is ONNX Runtime's own.
"""

import typing as _typing

from opreg.interop.onnxruntime._session import InferenceSession
from opreg.interop.onnxruntime._session import joined_library as _library
from opreg.interop.onnxruntime._switch import disable, enable

__all__ = ["InferenceSession", "disable", "enable"]


def __getattr__(name: str) -> _typing.Any:
    """Import ONNX Runtime at the first use of one of its names."""
    if name.startswith("_") and name != "__version__":  # tools look for such names in any module
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_library(), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *(name for name in dir(_library()) if not name.startswith("_"))})
