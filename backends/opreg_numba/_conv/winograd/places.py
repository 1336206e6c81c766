"""Says where the values of a box's tiles lie."""

from typing import NamedTuple

from opreg_numba._jit.ir import Int, Pointer, Variable, Words, only_if
from opreg_numba._jit.records import Size, Table


class Place(NamedTuple):
    """One end of a transform: a start, each tile's offset from it, and each value's from that.

    Attributes:
        tables: If the tiles may differ in their values' offsets, where in scratch the address of
            each one's table lies: see `edges`.
        pixel: Where in scratch those tables send a value that lies outside the array.
        order: If `tiles` goes by rank, where in scratch each tile's lies: see `overhangs`.
    """

    start: Size
    tiles: Table
    values: Table
    tables: Size = 0
    pixel: Size = 0
    order: Size = 0


def start_of(place: Place, tile: Int, memory: Pointer) -> Int:
    rank = Variable(tile)
    with only_if(place.order > 0):
        rank.value = Words(memory + place.order)[tile]
    start: Int = place.start + place.tiles[rank.value]
    return start


def values_of(place: Place, tile: Int, memory: Pointer) -> Words:
    """Return the offsets of one tile's values."""
    found = Variable(place.values.address)
    with only_if(place.tables > 0):
        found.value = Words(memory + place.tables)[tile]
    return Words(found.value)
