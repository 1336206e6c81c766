"""Emits the passes over one tile, for each way that its lines may lie.

| arrangement | the lines are                     | a vector holds                 |
| ----------- | --------------------------------- | ------------------------------ |
| rows        | contiguous                        | neighbours in one line         |
| columns     | side by side                      | one position of several lines  |
| short rows  | transposed to columns, in scratch | the same                       |

A table has one number for each line of the tile. A few terms at a time are combined in the data's
own type, and those parts in float64. So the error of a sum does not grow with the line.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Flag,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    either,
    loop,
    minimum,
    only_if,
    select,
)
from opreg_numba._micro.totals import Total
from opreg_numba._reduction.plan import TABLES, Tiles
from opreg_numba._target.types import FLOAT64, Element, Vectors

_TERMS = 16
_CHAINS = 4  # the running totals of one row, which hide the latency of an addition


class Spot(NamedTuple):
    """One vector's worth of a tile.

    Attributes:
        is_along: Whether the lanes run along the line, and not across the lines.
        mask: The lanes that lie inside the tile, or None for all of them.
    """

    lanes: int
    offset: Int
    line: Int
    position: Int
    is_along: bool
    mask: Mask | None

    def load(self, array: Pointer) -> Vector:
        return (array + self.offset).load(self.lanes, self.mask)

    def store(self, array: Pointer, value: Vector) -> None:
        (array + self.offset).store(value, self.mask)

    def of_line(self, table: Pointer) -> Vector:
        entry = table + self.line
        return entry.broadcast(self.lanes) if self.is_along else entry.load(self.lanes)

    def of_position(self, array: Pointer) -> Vector:
        entry = array + self.position
        return entry.load(self.lanes, self.mask) if self.is_along else entry.broadcast(self.lanes)


Term = Callable[[Spot], Vector]


class Tile(ABC):
    """The lines that one task takes.

    Attributes:
        first: The number of its first line, among all of the array's.
        count: How many lines it has.
        source, target: Where its data and its result start.
    """

    def __init__(
        self, vectors: Vectors, plan: Tiles, arrays: Sequence[Pointer], memory: Pointer, index: Int
    ) -> None:
        self.vectors, self.lanes, self.plan, self._memory = vectors, vectors.lanes, plan, memory
        self._before: Int = index // plan.across * plan.span
        self._column: Int = index % plan.across * plan.width
        self.first: Int = self._before + self._column
        self.count = minimum(plan.width, plan.span - self._column)
        self.target, self.source = (array + self._start() for array in arrays)
        self._unused_tables = list(range(TABLES))

    def _start(self) -> Int:
        return self.first * Int.of(self.plan.length)

    @abstractmethod
    def spots(self) -> Iterator[Spot]:
        """Emit the loops of the pass that writes the result."""

    @abstractmethod
    def _fold(self, total: Total, terms: Sequence[Term], tables: list[Pointer], stop: Int) -> None:
        """Fill a table for each term."""

    def table(self, element: Element | None = None) -> Pointer:
        """Return a new table, by default in the data's type."""
        tables = Pointer.at(self._memory + self.plan.tables, FLOAT64)
        start = tables + self._unused_tables.pop() * self.plan.capacity
        return Pointer.at(start, element or self.vectors.element)

    def totals(self, total: Total, *terms: Term, stop: Int | None = None) -> list[Pointer]:
        """Combine each term over each group of lines, up to a position, into a float64 table."""
        tables, group = [self.table(FLOAT64) for _ in terms], self.plan.group
        self._fold(total, terms, tables, self.plan.length if stop is None else stop)
        with only_if(group > 1):
            for table in tables:
                for first in loop(0, self.count, group):
                    shared = Variable((table + first).load(1))
                    for line in loop(first + 1, first + group):
                        total.add(shared, (table + line).load(1))
                    for line in loop(first, first + group):
                        (table + line).store(shared.value)
        return tables

    def tabulate(self, formula: Callable[..., Vector], *tables: Pointer) -> Pointer:
        """Return a table of a formula of other tables, which it gets in float64."""
        result = self.table()
        self.write(result, formula, *tables)
        return result

    def write(self, result: Pointer, formula: Callable[..., Vector], *tables: Pointer) -> None:
        """Store a formula of tables in an array that has room for just the tile's lines."""
        for line, mask in self._vectors(Int.of(0), self.count):
            values = ((each + line).load(self.lanes).converted(FLOAT64) for each in tables)
            (result + line).store(formula(*values).converted(self.vectors.element), mask)

    def has_any(self, test: Callable[[Vector], Mask], table: Pointer) -> Flag:
        """Say whether a test holds for some line's entry in a table."""
        found = Variable(Int.of(0))
        for line, mask in self._vectors(Int.of(0), self.count):
            holds = test((table + line).load(self.lanes))
            found.value = select((holds if mask is None else holds & mask).any(), 1, found.value)
        return found.value > 0

    def _nothing(self, total: Total) -> Vector:
        return Vector.full(total.nothing, self.vectors)

    def _vectors(self, first: Int, stop: Int) -> Iterator[tuple[Int, Mask | None]]:
        """Emit a loop over whole vectors, and then a masked one for what is left."""
        rest = (stop - first) % self.lanes
        for at in loop(first, stop - rest, self.lanes):
            yield at, None
        with only_if(rest > 0):
            yield stop - rest, Mask.first(rest, self.lanes)


class Rows(Tile):
    def _spot(self, line: Int, position: Int, mask: Mask | None) -> Spot:
        return Spot(self.lanes, line * self.plan.length + position, line, position, True, mask)

    def spots(self) -> Iterator[Spot]:
        for line in loop(self.count):
            for position, mask in self._vectors(Int.of(0), self.plan.length):
                yield self._spot(line, position, mask)

    def _fold(self, total: Total, terms: Sequence[Term], tables: list[Pointer], stop: Int) -> None:
        part_length = _TERMS * _CHAINS * self.lanes
        nothing = self._nothing(total).shuffled([0]).converted(FLOAT64)
        for line in loop(self.count):
            wholes = [Variable(nothing) for _ in terms]
            for first in loop(0, stop, part_length):
                parts = self._parts(total, terms, line, first, minimum(first + part_length, stop))
                for whole, part in zip(wholes, parts, strict=True):
                    total.add(whole, part.converted(FLOAT64))
            for table, whole in zip(tables, wholes, strict=True):
                (table + line).store(whole.value)

    def _parts(
        self, total: Total, terms: Sequence[Term], line: Int, first: Int, stop: Int
    ) -> list[Vector]:
        """Combine each term over a stretch of a row."""
        nothing, stride = self._nothing(total), _CHAINS * self.lanes
        chains = [[Variable(nothing) for _ in terms] for _ in range(_CHAINS)]

        def take(chain: list[Variable[Vector]], position: Int, mask: Mask | None) -> None:
            for running, term in zip(chain, terms, strict=True):
                value = term(self._spot(line, position, mask))
                total.add(running, value if mask is None else either(mask, value, nothing))

        rest = stop - (stop - first) % stride
        for position in loop(first, rest, stride):
            for number, chain in enumerate(chains):
                take(chain, position + number * self.lanes, None)
        for position, mask in self._vectors(rest, stop):
            take(chains[0], position, mask)
        return [
            total.of_all_lanes(functools.reduce(total.combined, (each.value for each in running)))
            for running in zip(*chains, strict=True)
        ]


class Columns(Tile):
    def _start(self) -> Int:
        return self._before * Int.of(self.plan.length) + self._column

    def _pitch(self) -> Int:
        return Int.of(self.plan.span)

    def _spot(self, line: Int, position: Int, mask: Mask | None) -> Spot:
        return Spot(self.lanes, position * self._pitch() + line, line, position, False, mask)

    def spots(self) -> Iterator[Spot]:
        for position in loop(self.plan.length):
            for line, mask in self._vectors(Int.of(0), self.count):
                yield self._spot(line, position, mask)

    def _fold(self, total: Total, terms: Sequence[Term], tables: list[Pointer], stop: Int) -> None:
        nothing = self._nothing(total)
        for line in loop(0, self.count, self.lanes):
            for table in tables:
                (table + line).store(nothing.converted(FLOAT64))
        # The tables stay in the first-level cache, while a few positions at a time stream by.
        for first in loop(0, stop, _TERMS):
            for line, mask in self._vectors(Int.of(0), self.count):
                parts = [Variable(nothing) for _ in terms]
                for position in loop(first, minimum(first + _TERMS, stop)):
                    for part, term in zip(parts, terms, strict=True):
                        total.add(part, term(self._spot(line, position, mask)))
                for table, part in zip(tables, parts, strict=True):
                    so_far = (table + line).load(self.lanes)
                    (table + line).store(total.combined(so_far, part.value.converted(FLOAT64)))


class ShortRows(Columns):
    def __init__(
        self, vectors: Vectors, plan: Tiles, arrays: Sequence[Pointer], memory: Pointer, index: Int
    ) -> None:
        super().__init__(vectors, plan, arrays, memory, index)
        rows, self._result = self.source, self.target
        self.source = self.target = memory + plan.staged
        for in_rows, staged in self._elements():
            staged.store((rows + in_rows).load(1))

    _start = Tile._start

    def _pitch(self) -> Int:
        return Int.of(self.plan.capacity)

    def _elements(self) -> Iterator[tuple[Int, Pointer]]:
        for position in loop(self.plan.length):
            for line in loop(self.count):
                staged = self.source + position * self._pitch() + line
                yield line * self.plan.length + position, staged

    def spots(self) -> Iterator[Spot]:
        yield from super().spots()
        for in_rows, staged in self._elements():
            (self._result + in_rows).store(staged.load(1))


ARRANGEMENTS: dict[str, type[Tile]] = {"rows": Rows, "columns": Columns, "short rows": ShortRows}
