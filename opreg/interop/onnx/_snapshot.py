"""Tells whether an array still holds what it held.

The evaluator does not tell a node which of its inputs are constant, and a feed may override an
initializer or be changed in place, so identity alone proves nothing.
"""

import numpy as np

from opreg._problem import Array


def is_immutable(array: Array) -> bool:
    """Whether it is a read-only view of `bytes`, as a tensor stored in `raw_data` is."""
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    return isinstance(owner, bytes)


class Snapshot:
    def __init__(self, array: Array) -> None:
        self._shape, self._dtype = array.shape, array.dtype
        self._held: Array | bytes = array if is_immutable(array) else array.tobytes()

    def matches(self, array: Array) -> bool:
        if (array.shape, array.dtype) != (self._shape, self._dtype):
            return False
        held = self._held
        if isinstance(held, bytes):
            return array.tobytes() == held
        return array is held or array.tobytes() == held.tobytes()
