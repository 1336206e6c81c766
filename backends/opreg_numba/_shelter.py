"""Keeps Ctrl-C and `fork` out of the compiler's import and of its work, which survive neither.

An import that is cut short cannot be repeated, LLVM's finalisers swallow exceptions, and a forked
child would find the compiler's locks held for good. Each stay here is short: one import or routine.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

# Their handlers usually raise: Ctrl-C, a request to end, and a timeout.
_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, n)]

_lock = threading.RLock()
_held_for_fork = ExitStack()
# The other locks that a child needs free. The compiler adds its own.
locks: list[AbstractContextManager[Any]] = []
# The threads that finish what a sheltered one began. Only a sheltered thread changes the list.
workers: list[threading.Thread] = []


@contextmanager
def _signals_postponed() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # only it runs handlers
    arrived: dict[int, Any] = {}
    with ExitStack() as afterwards:
        for number in _SIGNALS * is_main:
            if callable(handler := signal.getsignal(number)):
                afterwards.callback(_resume, number, handler, arrived)
                signal.signal(number, arrived.__setitem__)
        yield


def _resume(number: int, handler: Any, arrived: dict[int, Any]) -> None:
    signal.signal(number, handler)
    if number in arrived:
        handler(number, arrived[number])


@contextmanager
def _stops_raised_again() -> Iterator[None]:
    """Recover a stop that came by no signal, as at `tune`'s deadline, from a finaliser."""
    hook, thread, stops = sys.unraisablehook, threading.get_ident(), []

    def note(unraisable: Any) -> None:
        if threading.get_ident() == thread and not issubclass(unraisable.exc_type, Exception):
            stops.append(unraisable.exc_value)
        else:
            hook(unraisable)

    try:
        sys.unraisablehook = note
        yield
    finally:
        sys.unraisablehook = hook
        if stops:
            raise stops[0] from None


@contextmanager
def sheltered() -> Iterator[None]:
    """Let one thread at a time do work that must not be left half done."""
    with _signals_postponed(), _lock, _stops_raised_again():
        yield


def wait_for_workers() -> None:
    with sheltered():
        while workers:
            workers[-1].join()
            workers.pop()


def _hold_locks() -> None:
    _held_for_fork.enter_context(_lock)
    wait_for_workers()
    for lock in locks:
        _held_for_fork.enter_context(lock)


def _release_locks() -> None:
    _held_for_fork.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
