"""Named tuples that a plan fills in Python and generated code reads at run time.

A record is stored as one 64-bit word per field. The field's annotation says what generated code
gets when it reads the field:

| annotation                              | is read as                                      |
| --------------------------------------- | ----------------------------------------------- |
| `Size`, `int`, or `Code` (an address)   | an `Int`                                        |
| `Table` (an array of integers)          | `Words`                                         |
| `Source`, `Weights`, `Output`           | a `Pointer` to that type of the kernel's `Types` |
| `Pointer`                               | a `Pointer` to accumulators                     |
| another record, or a list of them       | a record, through its address                   |
"""

import functools
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import numpy as np

from opreg_numba._jit.ir import Flag, Index, Int, Pointer, Words, loop, select
from opreg_numba._target.types import Types

Record = TypeVar("Record")

Size = Annotated[Any, "size"]
Code = Annotated[Any, "code"]
Table = Annotated[Any, "table"]
Source = Annotated[Pointer, "source"]
Weights = Annotated[Pointer, "weight"]
Output = Annotated[Pointer, "output"]
NO_RECORDS: Any = 0

_RECORDS = (tuple, list)
_POINTEES = {Source: "source", Weights: "weight", Output: "output", Pointer: "accumulator"}


class Stored:
    """A record laid out in memory, which lives as long as this does."""

    def __init__(self, record: Any) -> None:
        self._records: dict[int, array[int]] = {}  # by address
        self._tables: dict[int, tuple[int, Any, Any]] = {}  # by id, so a shared one is stored once
        self.nbytes = 0
        self.address = self._word(record)

    def _word(self, value: Any) -> int:
        if isinstance(value, _RECORDS):
            fields = value if isinstance(value, tuple) else chain.from_iterable(value)
            words = array("q", [f if type(f) is int else self._word(f) for f in fields])
            address, length = words.buffer_info()
            self._records[address] = words
            self.nbytes += 8 * length
            return address
        if not isinstance(value, np.ndarray):
            return int(value or 0)
        if id(value) not in self._tables:
            table = np.ascontiguousarray(value, np.int64)
            self._tables[id(value)] = table.ctypes.data, table, value
            self.nbytes += table.nbytes
        return self._tables[id(value)][0]

    def words_at(self, address: int) -> Sequence[int]:
        """Return the fields of one of the stored records, with addresses in place of its parts."""
        return self._records[address]


class Overlay:
    """Makes variants of a stored record that differ in a few fields, and share all the rest.

    After `at = overlay.slot("axes", 3, "size")`, `words = overlay.copy()` is such a variant, and
    `words[at] = 5` changes it alone. It starts at its first word, and needs the original alive.

    Args:
        types: The record types of the fields that are annotated only as addresses.
    """

    def __init__(self, stored: Stored, record_type: Any, **types: Any) -> None:
        self._stored, self._type, self._types = stored, record_type, types
        self.words = array("q", stored.words_at(stored.address))
        self._parts: dict[int, int] = {}  # for each slot that points at a copy, where that starts

    def slot(self, *path: str | int) -> int:
        """Return the place of a field in `words`, having copied the records on the way to it."""
        record_type, start, at = self._type, 0, None
        for step in path:
            if at is not None:
                if at not in self._parts:
                    self._parts[at] = len(self.words)
                    self.words.extend(self._stored.words_at(self.words[at]))
                start, at = self._parts[at], None
            if isinstance(step, int):
                record_type = get_args(record_type)[0]
                start += step * len(_fields(record_type))
            else:
                index, annotation = _fields(record_type)[step]
                record_type, at = self._types.get(step, annotation), start + index
        assert at is not None
        return at

    def copy(self) -> "array[int]":
        words = self.words[:]
        address = words.buffer_info()[0]
        for at, start in self._parts.items():
            words[at] = address + 8 * start
        return words


@functools.cache
def _fields(record_type: Any) -> dict[str, tuple[int, Any]]:
    return dict(
        zip(record_type._fields, enumerate(record_type.__annotations__.values()), strict=True)
    )


class _Reader:
    """Emits a load for each field that is asked for. Indexing moves along a list of records."""

    def __init__(self, record_type: Any, address: Int, types: Types | None) -> None:
        self._type, self.address, self._types = record_type, address, types

    def __getattr__(self, name: str) -> Any:
        index, annotation = _fields(self._type)[name]
        return read(annotation, Words(self.address, is_constant=True)[index], self._types)

    def __getitem__(self, index: Index) -> "_Reader":
        address = self.address + index * (8 * len(_fields(self._type)))
        return _Reader(self._type, address, self._types)


def read(annotation: Any, word: Int, types: Types | None = None) -> Any:
    """Interpret a word as its annotation says."""
    if annotation in (Size, Code, Int, int):
        return word
    if annotation in (Table, Words):
        return Words(word, is_constant=annotation == Table)
    if annotation in _POINTEES:
        return Pointer.at(word, getattr(types, _POINTEES[annotation]))
    record_type = get_args(annotation)[0] if get_origin(annotation) is list else annotation
    return _Reader(record_type, word, types)


def each(records: Sequence[Record], count: Index) -> Iterator[Record]:
    """Emit a loop over a list of records."""
    for index in loop(count):
        yield records[index]  # type: ignore[call-overload]


def address_of(record: Any) -> Int:
    return Int.of(record.address)


def is_present(record: Any) -> Flag:
    """Test a field that may have been given `NO_RECORDS`."""
    return address_of(record) > 0


def unless(flag: Flag, record: Record) -> Record:
    """Return a record, or `NO_RECORDS` if the flag is set."""
    found: Any = record
    return cast(Record, _Reader(found._type, select(flag, 0, found.address), found._types))
