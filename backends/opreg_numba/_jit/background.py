"""Finishes a routine on another thread, while the caller goes on to emit the next.

The caller gets the address of a stub, which waits until the real code is there and jumps to it.
So nothing else needs to know, provided that it calls routines without the GIL.
"""

import ctypes
import os
import sys
import threading
import traceback
from collections.abc import Callable

from opreg_numba._shelter import workers

_MAX_WORKERS = 8  # one thread's Python cannot feed more

if sys.platform == "win32":
    _sleep, _NAP = ctypes.windll.kernel32.Sleep, 1
else:
    _sleep, _NAP = ctypes.CDLL(None).usleep, 200

# The pointers are typed, as LLVM 15 needs.
_STUB = """
define i64 @{symbol}({words}) nounwind {{
  br label %look
look:
  %code = load atomic i64, i64* inttoptr (i64 {slot} to i64*) acquire, align 8
  %is_missing = icmp eq i64 %code, 0
  br i1 %is_missing, label %wait, label %jump, !prof !0
wait:
  call void inttoptr (i64 {sleep} to void (i32)*)(i32 {nap})
  br label %look
jump:
  %routine = inttoptr i64 %code to i64 ({types})*
  %result = musttail call i64 %routine({words})
  ret i64 %result
}}
!0 = !{{!"branch_weights", i32 1, i32 1000000}}
"""


class Stub:
    """The text of a stub's IR, and the word in which it finds the routine."""

    def __init__(self, symbol: str, arity: int) -> None:
        self._slot = ctypes.c_int64()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._slot))  # as code, it stays for good
        self.text = _STUB.format(
            symbol=symbol,
            words=", ".join(f"i64 %word{number}" for number in range(arity)),
            types=", ".join(["i64"] * arity),
            slot=ctypes.addressof(self._slot),
            sleep=ctypes.cast(_sleep, ctypes.c_void_p).value,
            nap=_NAP,
        )

    def fill(self, finish: Callable[[], int], threads: int) -> None:
        """Point the stub at the address that `finish` returns. Call this while sheltered."""
        while len(workers) >= min(threads, _MAX_WORKERS):
            workers[0].join(1e-3)
            workers[:] = [worker for worker in workers if worker.is_alive()]
        # No daemon: the code is still stored if the program ends first.
        worker = threading.Thread(
            target=self._work, args=[finish], name="opreg compiler", daemon=False
        )
        try:
            worker.start()
        except RuntimeError:  # the interpreter is ending, or has no more threads
            self._slot.value = finish()
        else:
            workers.append(worker)

    def _work(self, finish: Callable[[], int]) -> None:
        try:
            self._slot.value = finish()
        except BaseException:
            # Only a lack of memory is left to go wrong, on which LLVM aborts too. The stub has no
            # way to raise an error, and would wait for ever.
            traceback.print_exc()
            os.abort()
