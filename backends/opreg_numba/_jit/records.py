"""Named tuples that a plan fills in Python and generated code reads at run time.

A record is stored as one word per field. The field's annotation says how to read it back: a `Size`
or a `Code` address as an `Int`, a `Table` as `Words`, and another record, or a list of records,
through a pointer.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from opreg_numba._jit.ir import Flag, Index, Int, Words, loop

Record = TypeVar("Record")

Size = Annotated[Any, "size"]
Code = Annotated[Any, "code"]
Table = Annotated[Any, "table"]
NO_RECORDS: Any = 0


class Stored:
    """A record laid out in memory, which lives as long as this does."""

    def __init__(self, record: Any) -> None:
        self._arrays: list[NDArray[np.int64]] = []
        self._addresses: dict[int, int] = {}  # a table that many records share is counted once
        self.address = self._word(record)
        self._addresses.clear()
        self.nbytes = sum(array.nbytes for array in self._arrays)

    def _word(self, value: Any) -> int:
        if isinstance(value, tuple):
            value = [value]
        if isinstance(value, list):
            words = [
                field if type(field) is int else self._word(field)
                for record in value
                for field in record
            ]
            value = np.array(words, np.int64)
        if not isinstance(value, np.ndarray):
            return int(value or 0)
        if id(value) not in self._addresses:
            self._arrays.append(np.ascontiguousarray(value, np.int64))
            self._addresses[id(self._arrays[-1])] = self._arrays[-1].ctypes.data
            return self._addresses[id(self._arrays[-1])]
        return self._addresses[id(value)]


@functools.cache
def _fields(record_type: Any) -> dict[str, tuple[int, Any]]:
    return dict(
        zip(record_type._fields, enumerate(record_type.__annotations__.values()), strict=True)
    )


class _Reader:
    """Emits a load for each field that is asked for. Indexing moves along a list of records."""

    def __init__(self, record_type: Any, address: Int) -> None:
        self._type, self.address = record_type, address

    def __getattr__(self, name: str) -> Any:
        index, annotation = _fields(self._type)[name]
        return read(annotation, Words(self.address, is_constant=True)[index])

    def __getitem__(self, index: Index) -> "_Reader":
        return _Reader(self._type, self.address + index * (8 * len(_fields(self._type))))


def read(annotation: Any, word: Int) -> Any:
    """Interpret a word as its annotation says."""
    if annotation in (Size, Code, Int):
        return word
    if annotation in (Table, Words):
        return Words(word, is_constant=annotation == Table)
    return _Reader(get_args(annotation)[0] if get_origin(annotation) is list else annotation, word)


def each(records: Sequence[Record], count: Index) -> Iterator[Record]:
    """Emit a loop over a list of records."""
    for index in loop(count):
        yield records[index]  # type: ignore[call-overload]


def is_present(record: Any) -> Flag:
    """Test a field that may have been given `NO_RECORDS`."""
    return Int.of(record.address) > 0
