"""The row tile: one filter over one plane, with vectors along the rows."""

from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    Words,
    loop,
    minimum,
    only_if,
)
from opreg_numba._jit.records import Code, Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._planning.cpu import Vectors
from opreg_numba._planning.rows import Strips
from opreg_numba._tiles.activation import limits

_SHUFFLE_BYTES = 16  # a shuffle is cheapest within groups of this size


class RowVariant(NamedTuple):
    vectors: Vectors
    strips: Strips
    lane_stride: int


class Sweep(NamedTuple):
    """One plane's work. It has at least a tile's rows and a vector's columns.

    Attributes:
        strips, last_strips: For each strip in turn, where it starts in the source and the weight.
        tap_step: The weight's stride along a strip.
    """

    code: Code
    rows: Size
    columns: Size
    source_pitch: Size
    target_pitch: Size
    strips: Table
    strip_count: Size
    last_strips: Table
    last_strip_count: Size
    tap_step: Size
    activation: Size


@Routine
def sweep(
    variant: RowVariant,
    plane: Sweep,
    source: Pointer,
    weight: Pointer,
    bias: Pointer,
    target: Pointer,
) -> None:
    """The last tile in each direction overlaps the one before, so nothing outside is touched."""
    tile, lanes = variant.strips, variant.vectors.lanes
    low, high = limits(plane.activation, variant.vectors)
    for first_row in loop(0, plane.rows, tile.height):
        row = minimum(first_row, plane.rows - tile.height)
        for first_column in loop(0, plane.columns, lanes):
            column = minimum(first_column, plane.columns - lanes)
            start = bias.broadcast(lanes)
            sums = [Variable(start) for _ in range(tile.height)]
            corner = source + (
                row * tile.stride * plane.source_pitch + column * variant.lane_stride
            )
            _add_strips(
                variant,
                plane,
                tile.lengths[0],
                plane.strips,
                plane.strip_count,
                corner,
                weight,
                sums,
            )
            if tile.lengths[1] != tile.lengths[0]:
                _add_strips(
                    variant,
                    plane,
                    tile.lengths[1],
                    plane.last_strips,
                    plane.last_strip_count,
                    corner,
                    weight,
                    sums,
                )
            with only_if(plane.activation > 0):
                for total in sums:
                    total.value = total.value.clamped(low, high)
            writer = target + (row * plane.target_pitch + column)
            for total in sums:
                writer.store(_in_order(variant, total.value))
                writer = (writer + plane.target_pitch).pinned()


def _add_strips(
    variant: RowVariant,
    plane: Sweep,
    taps: int,
    table: Words,
    count: Int,
    corner: Pointer,
    weight: Pointer,
    sums: list[Variable[Vector]],
) -> None:
    lanes = variant.vectors.lanes
    for strip in loop(count):
        reader, first = corner + table[2 * strip], weight + table[2 * strip + 1]
        weights = [(first + tap * plane.tap_step).broadcast(lanes) for tap in range(taps)]
        for users in variant.strips.uses(taps):
            value = _load_lanes(variant, reader)
            for output, tap in users:
                sums[output].value = sums[output].value.plus_product(value, weights[tap])
            reader = (reader + plane.source_pitch).pinned()


def _lane_order(variant: RowVariant) -> list[int]:
    """Return the column that each lane holds under a stride of 2."""
    lanes, half = variant.vectors.lanes, _SHUFFLE_BYTES // variant.vectors.itemsize // 2
    return [
        operand + group + lane
        for group in range(0, lanes // 2, half)
        for operand in (0, lanes // 2)
        for lane in range(half)
    ]


def _load_lanes(variant: RowVariant, reader: Pointer) -> Vector:
    lanes = variant.vectors.lanes
    if variant.lane_stride == 1:
        return reader.load(lanes)
    # The second load starts one early, so that it ends on the last element that is wanted.
    picks = [2 * column + (2 * column >= lanes) for column in _lane_order(variant)]
    return reader.load(lanes).shuffled(picks, (reader + (lanes - 1)).load(lanes))


def _in_order(variant: RowVariant, total: Vector) -> Vector:
    if variant.lane_stride == 1:
        return total
    return total.shuffled(list(map(_lane_order(variant).index, range(total.lanes))))
