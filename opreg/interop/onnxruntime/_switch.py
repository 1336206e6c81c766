"""Puts opreg's InferenceSession in the place of ONNX Runtime's, and takes it out again."""

import functools
import sys
from types import ModuleType
from typing import Any, NamedTuple

from opreg.extend import ForkSafeLock
from opreg.interop.onnx._engine.host.runtime import session_class
from opreg.interop.onnxruntime._session import InferenceSession, joined_library

_NAME = "InferenceSession"


class _Before(NamedTuple):
    """What `enable` found."""

    constructor: Any
    modules: frozenset[str]


_before: _Before | None = None
_lock = ForkSafeLock()


def enable() -> None:
    """Make `onnxruntime.InferenceSession` opreg's, in every package and thread.

    That includes packages that have already imported it or subclassed it. Sessions that exist stay
    as they are. Calling this again does nothing.
    """
    global _before
    library, real = joined_library(), session_class()

    @functools.wraps(real.__init__)
    def construct(session: Any, *arguments: Any, **keywords: Any) -> None:
        InferenceSession.__init__(session, *arguments, **keywords)

    with _lock:
        if _before is None:
            _before = _Before(real.__init__, frozenset(sys.modules.copy()))
            real.__init__, library.InferenceSession = construct, InferenceSession


def disable() -> None:
    """Give the name back to ONNX Runtime, also in the packages that were imported meanwhile.

    Sessions that exist stay as they are. It may be repeated.
    """
    global _before
    with _lock:
        if _before is None:
            return
        real = session_class()
        real.__init__, joined_library().InferenceSession = _before.constructor, real
        for name, module in sys.modules.copy().items():
            is_new = name not in _before.modules and type(module) is ModuleType
            if is_new and vars(module).get(_NAME) is InferenceSession:
                setattr(module, _NAME, real)
        _before = None
