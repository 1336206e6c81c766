"""The Python half of the thread pool: plain threads that sleep between spells in compiled code."""

import atexit
import ctypes
import os
import queue
import sys
import threading
import time

import numpy as np

from opreg_numba._runtime import launch
from opreg_numba._shelter import wait_for_workers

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
        self._assist = launch.assist.function()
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


def _dismiss_before_fork() -> None:
    """Leave the process with one thread, or Python warns of the fork. The next call hires anew."""
    wait_for_workers()
    if threading.active_count() > 1 + len(_helpers):
        return  # the program has threads of its own, which may be keeping the helpers busy
    _dismiss()
    # Python asks the system, which counts a thread for a moment after it has been joined.
    deadline = time.monotonic() + 1
    for helper in _helpers:
        while os.path.exists(f"/proc/self/task/{helper.native_id}") and time.monotonic() < deadline:
            time.sleep(1e-4)
    _helpers.clear()


def _forget_parents_helpers() -> None:
    global _lock
    _lock = threading.Lock()
    _helpers.clear()
    _mailboxes[:] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss_before_fork, after_in_child=_forget_parents_helpers)
