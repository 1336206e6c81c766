"""Holds BLAS to a call's `num_threads`. BLAS has one limit for the whole process."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

# Below this many multiplications, setting the limit is a visible part of the call.
_LARGE_PRODUCT = 1 << 20


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _SharedLimit:
    """While calls overlap, the lowest limit holds. The last to end restores what the first saw."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wanted: list[int] = []
        self._original: list[tuple[Any, int]] = []

    @contextmanager
    def at_most(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._wanted:
                self._original = [(blas, blas.num_threads or 1) for blas in _libraries()]
            self._wanted.append(threads)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._wanted.remove(threads)
                self._apply()

    def _apply(self) -> None:
        for blas, original in self._original:
            threads = min([original, *self._wanted])
            if blas.num_threads != threads:
                blas.set_num_threads(threads)

    def after_fork(self) -> None:
        """Forget the calls of the parent's other threads, which will never end in the child."""
        self._lock = threading.Lock()
        if self._wanted:
            self._wanted.clear()
            self._apply()


_LIMIT = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.after_fork)


def blas_threads(threads: int, products: int) -> AbstractContextManager[None]:
    """Limit BLAS around matrix products of this many multiplications each, if they are large."""
    return _LIMIT.at_most(threads) if products >= _LARGE_PRODUCT else nullcontext()
