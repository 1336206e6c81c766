"""Lends temporary arrays, and keeps a few for reuse.

Memory that is freed along with a result goes back to the system. Touching fresh pages again at the
next call can take longer than the filter does.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from opreg.extend import Array

_LARGEST_KEPT = 2**24  # in bytes
_kept: deque[Array] = deque(maxlen=2)


@contextmanager
def spare(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Array]:
    nbytes, memory = math.prod(shape) * dtype.itemsize, np.empty(0, np.uint8)
    with suppress(IndexError):
        memory = _kept.pop() if nbytes <= _LARGEST_KEPT else memory
    if len(memory) < nbytes:
        memory = np.empty(nbytes, np.uint8)
    yield np.ndarray(shape, dtype, memory)
    if nbytes <= _LARGEST_KEPT:
        _kept.append(memory)
