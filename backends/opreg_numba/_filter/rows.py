"""Moves rows between an array of any dtype and the buffers, which hold floats."""

from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._filter.plan import CONSTANT, Axis
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Words,
    branches,
    load_as_floats,
    loop,
    maximum,
    minimum,
    only_if,
    select,
    store_from_floats,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._target.types import Element, Vectors


class Conversion(NamedTuple):
    """The buffers' vectors, and the number type of the array."""

    vectors: Vectors
    stored: Element


def source_of(axis: Axis, position: Int) -> Int:
    """Return the element that a position holds, or -1 for a constant border."""
    found = Variable(position)
    with only_if(~position.is_index_of(axis.length)):
        nearest = select(position < 0, 0, axis.length - 1)
        found.value = select(axis.period.equals(CONSTANT), -1, nearest)
        with only_if(axis.period > 0):
            place = (position + axis.shift) % axis.period
            found.value = select(place < axis.length, place, axis.turn - place)
    return found.value


def inside(axis: Axis, first: Int, count: Int) -> tuple[Int, Int]:
    """Return which of `count` positions from `first` on lie within the data."""
    low = minimum(maximum(0 - first, 0), count)
    return low, minimum(maximum(axis.length - first, low), count)


def outside(axis: Axis, first: Int, count: Int) -> Iterator[Int]:
    """Emit a loop over the other positions."""
    low, high = inside(axis, first, count)
    for index in loop(count - (high - low)):
        yield select(index < low, index, index + (high - low))


def _covering(count: Int, lanes: int) -> Iterator[tuple[Int, int]]:
    """Emit loops that cover a row, with vectors unless it is short. The last one overlaps."""
    for is_short in branches(count < lanes):
        width = 1 if is_short else lanes
        for first in loop(0, count, width):
            yield minimum(first, count - width), width


@Routine
def read_row(
    variant: Conversion,
    axis: Axis,
    row: Int,
    target: Pointer,
    first: Int,
    count: Int,
    edges: Words,
    fill: Pointer,
) -> None:
    """Stage `count` positions of a row. `edges` has the sources of those beyond its ends."""
    stored, element, inner = variant.stored, variant.vectors.element, axis.source_step
    low, high = inside(axis, first, count)
    source, middle = row + (first + low) * inner * stored.itemsize, target + low * inner
    for offset, lanes in _covering((high - low) * inner, variant.vectors.lanes):
        values = load_as_floats(source + offset * stored.itemsize, stored, element, lanes)
        (middle + offset).store(values)
    for position in outside(axis, first, count):
        for part in loop(inner):
            for is_filled in branches(edges[position] < 0):
                address = row + (edges[position] * inner + part) * stored.itemsize
                value = fill.load(1) if is_filled else load_as_floats(address, stored, element, 1)
                (target + (position * inner + part)).store(value)


@Routine
def write_row(variant: Conversion, source: Pointer, row: Int, count: Int) -> None:
    stored = variant.stored
    for offset, lanes in _covering(count, variant.vectors.lanes):
        store_from_floats(row + offset * stored.itemsize, stored, (source + offset).load(lanes))
