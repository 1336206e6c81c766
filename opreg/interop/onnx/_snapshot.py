"""Detects whether a weight has changed since it was bound.

The evaluator does not tell a node which of its inputs are constant. A feed may override an
initializer, or be changed in place, so getting the same array object again does not prove that the
values are the same.
"""

import numpy as np

from opreg.extend import Array


def is_immutable(array: Array) -> bool:
    """Whether the array can never change: it is a read-only view of `bytes`, like `raw_data`."""
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    return isinstance(owner, bytes)


class Snapshot:
    """An array's values at one moment. They are copied unless the array is immutable."""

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
