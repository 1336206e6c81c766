"""Lends each call its scratch, the temporary memory of its tasks, and keeps a little for reuse."""

import mmap
import sys
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg.extend import aligned_bytes as aligned_bytes

MAX_KEPT_BLOCKS = 4
MAX_KEPT_BYTES = 16 * 2**20
# A bound on what a thread takes beside its plan's buffers: a header, a panel's bias, and alignment.
THREAD_OVERHEAD_BYTES = 1024
_MIN_MAPPED_BYTES = 2**17
_HUGE_PAGE_BYTES = 2**21


def lasting_bytes(count: int) -> NDArray[Any]:
    """Allocate for a packed weight. Unlike the heap's, this is given back when it is freed."""
    if count >= _MIN_MAPPED_BYTES and sys.platform == "linux":
        is_huge = count >= _HUGE_PAGE_BYTES  # either way, there is no fault for each small page
        with suppress(OSError):  # NumPy has the better words for a lack of memory
            pages = mmap.mmap(-1, count, mmap.MAP_PRIVATE | (0 if is_huge else mmap.MAP_POPULATE))
            if is_huge:
                with suppress(OSError):  # a kernel may lack huge pages
                    pages.madvise(mmap.MADV_HUGEPAGE)
            return np.frombuffer(pages, np.uint8)
    return aligned_bytes(count)


class Block(NamedTuple):
    memory: NDArray[Any]
    address: int
    nbytes: int


# Fresh pages fault at their first touch, which costs as much as a small layer does.
_kept: deque[Block] = deque(maxlen=MAX_KEPT_BLOCKS)


def take(nbytes: int) -> Block:
    """Return a block of at least this size, which no other call has until it is given back."""
    try:
        block = _kept.pop()
        if block.nbytes >= nbytes:
            return block
        del block  # before its successor is allocated
    except IndexError:
        pass
    memory = aligned_bytes(nbytes)
    return Block(memory, memory.ctypes.data, nbytes)


def give_back(block: Block) -> None:
    if block.nbytes <= MAX_KEPT_BYTES:
        _kept.append(block)


def release() -> None:
    _kept.clear()
