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
from opreg_numba._planning.rows import RowTile
from opreg_numba._tiles.activation import limits

_SHUFFLE_BYTES = 16  # a shuffle is cheapest within groups of this size


class RowVariant(NamedTuple):
    vectors: Vectors
    tile: RowTile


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
    tile, lanes = variant.tile, variant.vectors.lanes
    low, high = limits(plane.activation, variant.vectors)
    for first_row in loop(0, plane.rows, tile.height):
        row = minimum(first_row, plane.rows - tile.height)
        for first_column in loop(0, plane.columns, lanes):
            column = minimum(first_column, plane.columns - lanes)
            start = bias.broadcast(lanes)
            sums = [Variable(start) for _ in range(tile.height)]
            corner = source + (
                row * tile.row_stride * plane.source_pitch + column * tile.lane_stride
            )
            _add_strips(
                variant,
                plane,
                tile.strips[0],
                plane.strips,
                plane.strip_count,
                corner,
                weight,
                sums,
            )
            if tile.strips[1] != tile.strips[0]:
                _add_strips(
                    variant,
                    plane,
                    tile.strips[1],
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
    stride, lanes = variant.tile.row_stride, variant.vectors.lanes
    for strip in loop(count):
        reader, first = corner + table[2 * strip], weight + table[2 * strip + 1]
        weights = [(first + tap * plane.tap_step).broadcast(lanes) for tap in range(taps)]
        for row in range((len(sums) - 1) * stride + taps):
            users = [(total, row - index * stride) for index, total in enumerate(sums)]
            if users := [(total, tap) for total, tap in users if 0 <= tap < taps]:
                value = _load_lanes(variant, reader)
                for total, tap in users:
                    total.value = total.value.plus_product(value, weights[tap])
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
    if variant.tile.lane_stride == 1:
        return reader.load(lanes)
    # The second load starts one early, so that it ends on the last element that is wanted.
    picks = [2 * column + (2 * column >= lanes) for column in _lane_order(variant)]
    return reader.load(lanes).shuffled(picks, (reader + (lanes - 1)).load(lanes))


def _in_order(variant: RowVariant, total: Vector) -> Vector:
    if variant.tile.lane_stride == 1:
        return total
    return total.shuffled(list(map(_lane_order(variant).index, range(total.lanes))))
