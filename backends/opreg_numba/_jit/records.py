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
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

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

_POINTEES = {Source: "source", Weights: "weight", Output: "output", Pointer: "accumulator"}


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


def each(records: Sequence[Record], count: Index, first: Index = 0) -> Iterator[Record]:
    """Emit a loop over so many records of a list."""
    for index in loop(first, first + count):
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
