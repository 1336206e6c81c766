"""Holds BLAS to a call's `num_threads`.

BLAS usually has one limit for the whole process, and threadpoolctl lets only the thread that
changed it change it back. So one call at a time owns the limit, and those that overlap it run
under whatever is in force.
"""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Below this many multiplications, setting the limit is a visible part of the call.
_LARGE_PRODUCT = 1 << 20


@functools.cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_ownership = threading.Lock()


def _free_ownership() -> None:
    """Start afresh in a forked child, where the owner does not exist."""
    global _ownership
    _ownership = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_ownership)


@contextmanager
def blas_threads(threads: int, products: int) -> Iterator[None]:
    """Lower BLAS's limit around matrix products of this many multiplications, if they are large."""
    ownership = _ownership
    if products < _LARGE_PRODUCT or not ownership.acquire(blocking=False):
        yield
        return
    try:
        limits = [blas.num_threads or 1 for blas in _controller().lib_controllers]
        if max(limits, default=1) <= threads:
            yield
        else:
            with _controller().limit(limits=min(threads, *limits)):
                yield
    finally:
        ownership.release()
