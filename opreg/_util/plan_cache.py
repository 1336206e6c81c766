"""A cache of plans that is bounded in number and in bytes."""

import pickle
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from opreg._util.locks import ForkSafeLock

MAX_PLANS = 512
MAX_BYTES = 32 * 2**20

_PLAIN_TYPES = frozenset({int, float, bool, str, tuple, list, type(None)})

Entry = TypeVar("Entry")


def params_key(params: dict[str, Any]) -> bytes | None:
    """Return a quick cache key for unparsed parameters, or None if one is not of a plain type."""
    for value in params.values():
        if type(value) not in _PLAIN_TYPES:
            return None
    # A pickle takes lists, and tells 1 from 1.0 and True, where a hash does neither.
    try:
        return pickle.dumps(params)
    except Exception:
        return None


class PlanCache(Generic[Entry]):
    """A cache that is bounded in entries and in bytes. `get(key)` returns an entry or None.

    It drops its oldest entries first, so that a hit is one dict look-up and takes no lock.
    """

    def __init__(self, most_entries: int | None = None) -> None:
        self._most_entries = most_entries
        self._entries: dict[Hashable, Entry] = {}
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._total = 0
        self._lock = ForkSafeLock()
        self.get = self._entries.get

    def put(self, key: Hashable, entry: Entry, nbytes: int) -> None:
        """Keep an entry that holds about this much memory."""
        with self._lock:
            self._total += nbytes - self._sizes.get(key, 0)
            self._entries[key], self._sizes[key] = entry, nbytes
            while len(self._sizes) > 1 and (
                len(self._sizes) > (self._most_entries or MAX_PLANS) or self._total > MAX_BYTES
            ):
                oldest, size = self._sizes.popitem(last=False)
                self._total -= size
                self._entries.pop(oldest, None)

    def clear(self) -> None:
        with self._lock:
            self._sizes.clear()
            self._total = 0
            self._entries.clear()
