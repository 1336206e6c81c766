"""Moves rows between an array of any dtype and the buffers, which hold floats."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opreg_numba._filter.plan import CONSTANT, Axis
from opreg_numba._jit.integers import cast, converted
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    either,
    loop,
    maximum,
    minimum,
    only_if,
    overlapping,
    select,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._target.types import Element, Vectors


class Conversion(NamedTuple):
    """The buffers' vectors, and the number type of the array."""

    vectors: Vectors
    stored: Element


@functools.cache
def element_of(dtype: np.dtype[Any]) -> Element:
    return Element(dtype.name, dtype.itemsize)


def fill_of(arrays: Words, vectors: Vectors) -> Pointer:
    """Return where the value of a constant border is. It is 0 if that input is left out."""
    given, zero = Pointer.at(arrays[3], vectors.element), Pointer.on_stack(1, vectors.element)
    zero.store(Vector.full(0, vectors).shuffled([0]))
    return either(given.is_present(), given, zero)


def load_as_floats(address: Int, stored: Element, element: Element, lanes: int) -> Vector:
    return converted(Pointer.at(address, stored).load(lanes), stored, element)


def store_from_floats(address: Int, stored: Element, values: Vector) -> None:
    Pointer.at(address, stored).store(cast(values, stored))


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


def _inside(axis: Axis, first: Int, count: Int) -> tuple[Int, Int]:
    """Return which of `count` positions from `first` on lie within the data."""
    low = minimum(maximum(0 - first, 0), count)
    return low, minimum(maximum(axis.length - first, low), count)


def _outside(axis: Axis, first: Int, count: Int) -> Iterator[Int]:
    """Emit a loop over the other positions."""
    low, high = _inside(axis, first, count)
    for index in loop(count - (high - low)):
        yield select(index < low, index, index + (high - low))


def list_edges(edges: Words, axis: Axis, first: Int, count: Int) -> None:
    """Note the source of each position that lies beyond the data, for `read_row`."""
    for position in _outside(axis, first, count):
        edges[position] = source_of(axis, first + position)


def _covering(count: Int, lanes: int, step: Int, inner: Int) -> Iterator[tuple[Int, Int, int]]:
    """Emit loops that cover a row. Yield each offset in the buffer and in the array, and a width.

    Vectors serve unless the row is short, or its positions are not adjacent. The last overlaps.
    """
    stride = select(step.equals(inner), 1, step)
    for is_piecemeal in branches((count < lanes) | (stride > 1)):
        if is_piecemeal:
            for offset in loop(count):
                yield offset, offset * stride, 1
        else:
            for offset in overlapping(count, lanes):
                yield offset, offset, lanes


@Routine.light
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
    stored, element = variant.stored, variant.vectors.element
    (low, high), step, inner = _inside(axis, first, count), axis.source_step, axis.buffer_step
    source, middle = row + (first + low) * step * stored.itemsize, target + low * inner
    for offset, at, lanes in _covering((high - low) * inner, variant.vectors.lanes, step, inner):
        (middle + offset).store(
            load_as_floats(source + at * stored.itemsize, stored, element, lanes)
        )
    for position in _outside(axis, first, count):
        for part in loop(inner):
            for is_filled in branches(edges[position] < 0):
                address = row + (edges[position] * step + part) * stored.itemsize
                value = fill.load(1) if is_filled else load_as_floats(address, stored, element, 1)
                (target + (position * inner + part)).store(value)


@Routine.light
def write_row(variant: Conversion, axis: Axis, source: Pointer, row: Int, count: Int) -> None:
    stored, steps = variant.stored, (axis.target_step, axis.buffer_step)
    for offset, at, lanes in _covering(count, variant.vectors.lanes, *steps):
        store_from_floats(row + at * stored.itemsize, stored, (source + offset).load(lanes))
