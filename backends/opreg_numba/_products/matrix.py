"""Strided matrices in generated code, and loops over a run of any length."""

from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Flag,
    Index,
    Int,
    Mask,
    Pointer,
    Variable,
    Words,
    loop,
    only_if,
    select,
)
from opreg_numba._jit.records import Size
from opreg_numba._micro.copies import disjoint_vectors
from opreg_numba._target.types import Element


class Matrix(NamedTuple):
    """Where a matrix starts, and the steps to its next row and column. One of those is 1."""

    start: Pointer
    row: Size
    column: Size = 1

    def at(self, row: Index, column: Index = 0) -> Pointer:
        offset: Index = row * self.row + column * self.column
        return self.start + offset

    def part(self, row: Index, column: Index = 0) -> "Matrix":
        return Matrix(self.at(row, column), self.row, self.column)

    def turned(self) -> "Matrix":
        return Matrix(self.start, self.column, self.row)

    def passed(self) -> Words:
        """Store it for a routine that takes a `Matrix`."""
        return Words.on_stack(self)


def received(record: Matrix, element: Element | None = None) -> Matrix:
    """Read the fields of a routine's argument. Its numbers are by default of the sums' type."""
    start = Pointer.at(record.start, element) if element else record.start
    return Matrix(start, record.row, record.column)


def copy(target: Matrix, source: Matrix, rows: Int, columns: Int, lanes: int) -> None:
    """Convert a matrix whose rows are contiguous to the type of another."""
    for row in loop(rows):
        for at, width in spans(columns, lanes):
            (target.at(row) + at).store((source.at(row) + at).load(width))


def rounded_up(count: Int, step: int) -> Int:
    return (count + (step - 1)) // step * step


def covering(count: Int, lanes: int) -> Iterator[tuple[Int, Mask | None]]:
    """Emit a loop over a run's whole vectors, and a branch for the rest, which has a mask."""
    whole = count - count % lanes
    for at in loop(0, whole, lanes):
        yield at, None
    with only_if(whole < count):
        yield whole, Mask.first(count - whole, lanes)


def spans(count: Int, lanes: int, allowed: Flag | None = None) -> Iterator[tuple[Int, int]]:
    """Emit loops that yield offsets and widths within a run. The last vector may overlap.

    A run that is shorter than a vector, or that is not `allowed` any, goes element by element.
    """
    is_wide = count >= lanes if allowed is None else (count >= lanes) & allowed
    with only_if(is_wide):
        for at in loop(0, count - lanes, lanes):
            yield at, lanes
        yield count - lanes, lanes
    for at in loop(select(is_wide, 0, count)):
        yield at, 1


def deliver(sums: Pointer, target: Pointer, count: Int, adds: Flag, lanes: int) -> None:
    """Copy or add a run of sums that may end inside a vector. A masked store would be slower."""
    for at, width in disjoint_vectors(lanes, count):
        total = Variable((sums + at).load(width))
        with only_if(adds):
            total.value += (target + at).load(width)
        (target + at).store(total.value)
