"""Lays records out in memory: once, or as a blueprint if they hold open sizes."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from opreg.sizes import Size as OpenSize
from opreg.sizes import settled
from opreg_numba._jit.records import Size, Table

_RECORDS = (tuple, list)


class Lattice:
    """A table that depends on open sizes: every sum of `first` and one multiple of each step.

    Attributes:
        axes: The (count, step) of each, from the slowest to the fastest.
    """

    def __init__(self, first: Any, axes: Sequence[tuple[Any, Any]]) -> None:
        self.first, self.axes = first, axes
        self.count: Any = 1
        for count, _ in axes:
            self.count *= count

    def __len__(self) -> int:
        return int(self.count)


class Blueprint(NamedTuple):
    """How to lay out the records that hold open sizes, given the values on their tape.

    Attributes:
        words: Those records, one after another. The tables of their lattices follow them.
        fills: Pairs of a word's index and the slot that has its value.
        links: The words that hold an offset in bytes, to which the start's address is added.
        lattices: For each, the slots of its offset in bytes, of its count and of its first value,
            its number of axes, and then the slots of each axis's count and step, fastest first.
        nbytes: The slot that has the size of it all.
        root: The offset of the outermost record.
    """

    words: Table
    word_count: Size
    fills: Table
    fill_count: Size
    links: Table
    link_count: Size
    lattices: Table
    lattice_count: Size
    nbytes: Size
    root: Size


class _Inside(NamedTuple):
    """A record among a blueprint's words."""

    offset: int


class Stored:
    """A record laid out in memory, which lives as long as this does.

    Attributes:
        address: That of the record or, if there are `formulas`, of its `Blueprint`.
        formulas: Those of the open sizes that it holds, if any.
        blueprint_bytes: The slot that has the size of what the blueprint makes.
    """

    def __init__(self, record: Any) -> None:
        self._kept: list[Any] = []
        self._tables: dict[int, int] = {}  # by id, so that a shared one is stored once
        self._open: list[Any] = []
        self.nbytes, self.blueprint_bytes = 0, 0
        self.formulas: Any = None
        root = self._word(record)
        self.address: int = self._word(self._blueprint(root)) if self._open else root
        del self._open, self._tables

    def _word(self, value: Any) -> Any:
        if isinstance(value, _RECORDS):
            fields = value if isinstance(value, tuple) else chain.from_iterable(value)
            words = [each if type(each) is int else self._word(each) for each in fields]
            if any(type(each) is not int for each in words):
                self._open += words
                return _Inside(8 * (len(self._open) - len(words)))
            self._kept.append(stored := array("q", words))
            self.nbytes += 8 * len(words)
            return stored.buffer_info()[0]
        if isinstance(value, np.ndarray):
            if id(value) not in self._tables:
                self._kept += value, (table := np.ascontiguousarray(value, np.int64))
                self._tables[id(value)] = table.ctypes.data
                self.nbytes += table.nbytes
            return self._tables[id(value)]
        if type(value) is Lattice:
            for number in (value.first, *chain.from_iterable(value.axes)):
                self.formulas = getattr(number, "formulas", self.formulas)
            return value
        if type(value := settled(value)) is OpenSize:
            self.formulas = value.formulas
            return value
        return int(value or 0)

    def _blueprint(self, root: _Inside) -> Blueprint:
        slot, end = self.formulas.slot, 8 * len(self._open)
        words, fills, links, lattices = (list[int]() for _ in range(4))
        starts: dict[Lattice, Any] = {}
        for index, word in enumerate(self._open):
            if type(word) is _Inside or type(word) is Lattice:
                links.append(index)
            if type(word) is Lattice and word not in starts:
                starts[word], end = end, end + 8 * word.count
                lattices += *map(slot, (starts[word], word.count, word.first)), len(word.axes)
                lattices += map(slot, chain.from_iterable(reversed(word.axes)))
            word = starts[word] if type(word) is Lattice else getattr(word, "offset", word)
            if type(word) is OpenSize:
                fills += index, word.slot
            words.append(word if type(word) is int else 0)
        self.blueprint_bytes = slot(end)
        tables = (words, len(words)), (fills, len(fills) // 2), (links, len(links))
        parts = [each for table, count in tables for each in (np.array(table, np.int64), count)]
        parts += np.array(lattices, np.int64), len(starts), self.blueprint_bytes, root.offset
        return Blueprint(*parts)
