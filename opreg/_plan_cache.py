"""A cache of plans that is bounded in number and in bytes."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from opreg._locks import ForkSafeLock

MAX_PLANS = 512
MAX_BYTES = 32 * 2**20

Entry = TypeVar("Entry")


class PlanCache(Generic[Entry]):
    """Drops its oldest entries first, so that a hit is one dict look-up and takes no lock."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Entry] = {}
        self._sizes: dict[Hashable, int] = {}
        self._lock = ForkSafeLock()
        self.get = self._entries.get

    def put(self, key: Hashable, entry: Entry, nbytes: int) -> None:
        with self._lock:
            self._entries[key], self._sizes[key] = entry, nbytes
            while len(self._sizes) > 1 and (
                len(self._sizes) > MAX_PLANS or sum(self._sizes.values()) > MAX_BYTES
            ):
                oldest = next(iter(self._sizes))
                del self._sizes[oldest]
                self._entries.pop(oldest, None)

    def clear(self) -> None:
        with self._lock:
            self._sizes.clear()
            self._entries.clear()
