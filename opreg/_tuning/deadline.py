"""Stops a call that runs too long, as Ctrl-C would."""

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class _Interrupt(BaseException):
    """Not an `Exception`, so that the code being stopped does not catch it."""


def finished_within(seconds: float, call: Callable[[], Result]) -> Result | None:
    """Return what the call returns, or None if it was stopped.

    The call runs in this thread. Native code is never cut short: the stop comes when it returns.
    """
    caller, first_to_end = ctypes.c_ulong(threading.get_ident()), threading.Lock()
    sent = threading.Event()

    def interrupt() -> None:
        if first_to_end.acquire(blocking=False):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(caller, ctypes.py_object(_Interrupt))
            sent.set()

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), interrupt)
    timer.daemon = True
    try:
        try:
            timer.start()
            return call()
        finally:
            timer.cancel()
            if not first_to_end.acquire(blocking=False):
                sent.wait()  # so that an interrupt on its way lands here, not in the caller
    except _Interrupt:
        return None
