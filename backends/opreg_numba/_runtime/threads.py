"""The Python half of the thread pool: plain threads that sleep between spells in compiled code."""

import atexit
import ctypes
import os
import queue
import sys
import threading

import numpy as np

from opreg_numba._runtime import launch

MAX_THREADS = 256

if sys.platform == "win32":
    _yield_processor = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_processor = ctypes.CDLL(None).sched_yield
PAUSE = ctypes.cast(_yield_processor, ctypes.c_void_p).value

_mailboxes = np.zeros((MAX_THREADS, launch.MAILBOX_WORDS), np.int64)
MAILBOXES = _mailboxes.ctypes.data


class _Helper(threading.Thread):
    def __init__(self, number: int) -> None:
        super().__init__(name=f"opreg-{number}", daemon=True)
        self._number = number
        self._assist = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(launch.assist.compile())
        self.alarms: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.is_asleep = True

    def run(self) -> None:
        while self.alarms.get():
            self.is_asleep = False
            self._assist(MAILBOXES, self._number, PAUSE)
            self.is_asleep = True
            if _mailboxes[self._number, 0]:  # posted by a caller who saw us still awake
                self.alarms.put(True)


_helpers: list[_Helper] = []
_lock = threading.Lock()


def wake(count: int) -> None:
    """Have the first `count` helpers watch their mailboxes."""
    if len(_helpers) < count:
        _hire(count)
    for helper in _helpers[:count]:
        if helper.is_asleep and helper.alarms.empty():
            helper.alarms.put(True)


def _hire(count: int) -> None:
    with _lock:
        while len(_helpers) < count:
            helper = _Helper(len(_helpers) + 1)
            try:
                helper.start()
            except RuntimeError:
                return  # the interpreter is ending, or has no more threads; callers do the work
            _helpers.append(helper)


@atexit.register
def _dismiss() -> None:
    # No helper may be polling when the interpreter frees the mailboxes.
    for helper in _helpers:
        helper.alarms.put(False)
    for helper in _helpers:
        helper.join(timeout=1)


def _forget_parents_helpers() -> None:
    global _lock
    _lock = threading.Lock()
    _helpers.clear()
    _mailboxes[:] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_helpers)
