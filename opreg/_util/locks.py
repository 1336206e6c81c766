"""Keeps a forked child from waiting for a lock whose holder does not exist there."""

import os
import sys
import threading
import time
import weakref
from types import FrameType

_LONGEST_IMPORT_SECONDS = 20


class ForkSafeLock:
    """A reentrant lock that starts free in a forked child, where its holder does not exist."""

    def __init__(self) -> None:
        self._reset()
        _LOCKS.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_LOCKS: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()


def _reset_all() -> None:
    for lock in _LOCKS:
        lock._reset()


def _is_importing_for_opreg(frame: FrameType | None) -> bool:
    is_importing = False
    while frame is not None:
        if is_importing and str(frame.f_globals.get("__name__")).startswith("opreg"):
            return True
        is_importing |= frame.f_code.co_filename.startswith("<frozen importlib")
        frame = frame.f_back
    return False


def _await_imports() -> None:
    """Let other threads finish the imports that opreg began. Python locks a module meanwhile."""
    deadline = time.monotonic() + _LONGEST_IMPORT_SECONDS
    while time.monotonic() < deadline:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        if not any(map(_is_importing_for_opreg, frames.values())):
            return
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_await_imports, after_in_child=_reset_all)
