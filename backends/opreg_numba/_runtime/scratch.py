"""Lends each call its scratch, the temporary memory of its tasks, and keeps a little for reuse."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._target.sizes import CACHE_LINE

MAX_KEPT_BLOCKS = 4
MAX_KEPT_BYTES = 16 * 2**20
# A bound on what a thread takes beside its plan's buffers: a header, a panel's bias, and alignment.
THREAD_OVERHEAD_BYTES = 1024


def aligned_bytes(count: int) -> NDArray[Any]:
    """Allocate memory that starts on a cache line."""
    raw = np.empty(count + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:count]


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
