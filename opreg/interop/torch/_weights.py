"""Keeps the packed weights of layers that are not being trained, for as long as they are right.

PyTorch cannot tell when a weight is written through `.data` or NumPy. So each call compares the
weight, byte for byte, with the copy that was packed. That is quicker than packing.
"""

import math
import weakref
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import torch

from opreg.extend import Array, Plan, PlanCache
from opreg.interop.torch._tensors import bytes_at

MAX_BYTES = 512 * 2**20
_FIRST_PAUSE, _LONGEST_PAUSE = 8, 1024  # in calls
_is_deterministic, _records_gradients = (
    torch._C._get_deterministic_algorithms,
    torch.is_grad_enabled,
)


class _Kept:
    """What is known of one weight.

    Attributes:
        copy: Its bytes when it was packed, or None during a pause.
        was_reused: Whether a later call has found it unchanged.
        pause: The calls to go until it is packed again.
        next_pause: Grows each time that it is packed in vain.
    """

    def __init__(self, pause: float = 0, next_pause: int = _FIRST_PAUSE) -> None:
        self.copy: bytearray | None = None
        self.packed: Any = None
        self.was_reused, self.pause, self.next_pause = False, pause, next_pause


# By a weight's storage, so that all is freed with the model, and then by its offset and format.
_by_storage: "weakref.WeakKeyDictionary[Any, dict[Hashable, _Kept]]" = weakref.WeakKeyDictionary()
_sizes: dict[int, int] = {}  # the bytes of each live `_Kept`, by its id
_formats: PlanCache[object] = PlanCache()


def forget() -> None:
    _by_storage.clear()
    _formats.clear()


def is_worth_keeping(weight: Any) -> bool:
    """Say whether a weight is a parameter that is not being trained, rather than a temporary."""
    if _is_deterministic():
        return False  # or inference might choose another kernel than training, and round otherwise
    if weight.requires_grad:
        return not _records_gradients()
    return isinstance(weight, torch.nn.Parameter)


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


def _bytes_beside(copy: Array, packed: Any) -> int:
    """Count the memory that packing added. A kernel's own kind of object counts as one copy."""
    if isinstance(packed, np.ndarray):
        return 0 if np.may_share_memory(packed, copy) else packed.nbytes
    if isinstance(packed, tuple | list | dict):
        parts = packed.values() if isinstance(packed, dict) else packed
        return sum(_bytes_beside(copy, part) for part in parts)
    return 0 if packed is None else copy.nbytes


class Packer:
    """Gives the packed weights for a plan that has its weight as a constant."""

    def __init__(self, plan: Plan) -> None:
        self._plan, problem = plan, plan.problem
        # Plans for other sizes of data share what is kept. A token is quicker to hash than this.
        described = (problem.operator, problem.inputs["weight"], problem.params, plan.packing)
        self._format = _formats.get((described, plan.inner_settings)) or object()
        _formats.put((described, plan.inner_settings), self._format, 0)
        # By address: what was packed from there, and the bytes that lie there now.
        self._seen: dict[int, tuple[weakref.ref[_Kept], Any]] = {}

    def unchanged(self, tensor: Any) -> Any:
        """Return the packed form of a weight that lies and is as it was, or else None."""
        if seen := self._seen.get(tensor.data_ptr()):
            kept = seen[0]()
            if kept is not None and kept.copy == seen[1]:
                return kept.packed
        return None

    def _remember(self, address: int, kept: _Kept, nbytes: int) -> None:
        seen = self._seen
        seen[address] = weakref.ref(kept, partial(seen.pop, address)), bytes_at(address, nbytes)

    def packed(self, tensor: Any, array: Array) -> Any:
        """Return the packed form of `array`, which shows `tensor`, or None if none is kept."""
        storage, key = tensor.untyped_storage(), (tensor.storage_offset(), self._format)
        shelf = _by_storage.get(storage) or _by_storage.setdefault(storage, {})
        kept = shelf.get(key)
        if kept is None:
            kept = _Kept()
        elif kept.copy is None:
            kept.pause -= 1
        elif kept.copy == _bytes_of(array):
            kept.was_reused = True
            if array.ctypes.data == tensor.data_ptr():
                self._remember(tensor.data_ptr(), kept, array.nbytes)
            return kept.packed
        elif kept.was_reused:
            kept = _Kept()
        else:  # it changes at every call, as it does in a compiled training step
            kept = _Kept(kept.next_pause, min(2 * kept.next_pause, _LONGEST_PAUSE))
        shelf[key] = kept  # frees a stale one before its successor is made
        if kept.pause <= 0:
            kept = shelf[key] = self._pack(array, kept.next_pause)
        return kept.packed

    def _pack(self, array: Array, next_pause: int) -> _Kept:
        room = MAX_BYTES - sum(_sizes.copy().values())
        if 2 * array.nbytes > room:
            return _Kept(_LONGEST_PAUSE)
        kept = _Kept(0, next_pause)
        kept.copy = bytearray(_bytes_of(array))
        copy = np.frombuffer(kept.copy, array.dtype).reshape(array.shape)
        kept.packed = self._plan.pack("weight", copy)
        added = _bytes_beside(copy, kept.packed)
        if not added:
            return _Kept(math.inf)  # the kernel reads a weight as it lies
        if copy.nbytes + added > room:
            return _Kept(_LONGEST_PAUSE)
        _sizes[id(kept)] = copy.nbytes + added
        weakref.finalize(kept, _sizes.pop, id(kept))
        return kept
