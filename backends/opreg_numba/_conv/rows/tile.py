"""The row tile: one filter over one plane, with vectors along the rows."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from opreg_numba._conv.rows.plan import Strips
from opreg_numba._jit.ir import (
    Pointer,
    Stride,
    Variable,
    Vector,
    Words,
    loop,
    minimum,
    only_if,
    prefetch,
)
from opreg_numba._jit.records import Code, Output, Size, Source, Table, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, finish, walk_from
from opreg_numba._target.sizes import CACHE_LINE
from opreg_numba._target.types import Vectors

_SHUFFLE_BYTES = 16  # a shuffle is cheapest within groups of this size


class RowVariant(NamedTuple):
    """What a sweep is compiled for.

    Attributes:
        kinds: The (taps down, taps across) of each kind of strip that occurs. Under a lane stride
            of 2, the even and the odd elements of two loads serve two neighbouring taps.
    """

    vectors: Vectors
    strips: Strips
    lane_stride: int
    kinds: tuple[tuple[int, int], ...]


class StripList(NamedTuple):
    """For each strip of one kind in turn, where it starts in the source and in the weight."""

    starts: Table
    length: Size


class Sweep(NamedTuple):
    """One plane's work. It has at least a tile's rows and a vector's columns.

    Attributes:
        grain: The rows from one of a tile's vectors to the next. When a long row is folded, each
            of its elements counts as a row, so this is a vector.
        tap_down, tap_across: The weight's strides.
    """

    code: Code
    rows: Size
    columns: Size
    grain: Size
    source_row: Size
    target_row: Size
    lists: list[StripList]
    tap_down: Size
    tap_across: Size
    activation: Activation
    fetches: Size


@Routine
def sweep(
    variant: RowVariant,
    plane: Sweep,
    source: Source,
    weight: Weights,
    bias: Pointer,
    residual: Output,
    target: Output,
    cursors: Words,
) -> None:
    """The last tile in each direction overlaps the one before, so nothing outside is touched."""
    tile, element, lanes = variant.strips, variant.vectors.element, variant.vectors.lanes
    down, source_down, target_down = (
        Stride(pitch, element)
        for pitch in (
            plane.tap_down,
            plane.grain * plane.source_row // tile.stride,
            plane.grain * plane.target_row,
        )
    )
    for first_row in loop(0, plane.rows, tile.height * plane.grain):
        row = minimum(first_row, plane.rows - tile.height * plane.grain)
        for first_column in loop(0, plane.columns, lanes):
            column = minimum(first_column, plane.columns - lanes)
            with only_if(plane.fetches > 0):
                _fetch_ahead(variant, cursors)
            sums = [Variable(bias.broadcast(lanes)) for _ in range(tile.height)]
            corner = source + (row * plane.source_row + column * variant.lane_stride)
            for (length, across), strips in zip(variant.kinds, plane.lists, strict=False):
                for strip in loop(0, 2 * strips.length, 2):
                    taps = islice((weight + strips.starts[strip + 1]).walk(down), length)
                    weights = [
                        [(tap + side * plane.tap_across).broadcast(lanes) for side in range(across)]
                        for tap in taps
                    ]
                    _add_strip(
                        variant, (corner + strips.starts[strip]).walk(source_down), weights, sums
                    )
            for total in sums:
                total.value = _in_order(variant, total.value)
            places = walk_from(row * plane.target_row + column, target_down)
            finish(variant.vectors, sums, target, places, plane.activation, addend=residual)


def _fetch_ahead(variant: RowVariant, cursors: Words) -> None:
    """Ask for as much of the next task's source and target as one tile takes of this one's."""
    written = variant.strips.height * variant.vectors.lanes * variant.vectors.itemsize
    for index, nbytes in enumerate(
        (written * variant.strips.stride * variant.lane_stride, written)
    ):
        cursor = cursors[index]
        for offset in range(0, nbytes, CACHE_LINE):
            prefetch(cursor + offset)
        cursors[index] = cursor + nbytes


def _add_strip(
    variant: RowVariant,
    readers: Iterator[Pointer],
    weights: list[list[Vector]],
    sums: list[Variable[Vector]],
) -> None:
    for users, reader in zip(variant.strips.uses(len(weights)), readers, strict=False):
        for side, value in enumerate(_load_lanes(variant, reader, len(weights[0]))):
            for output, tap in users:
                sums[output].value = sums[output].value.plus_product(value, weights[tap][side])


def _lane_order(variant: RowVariant) -> list[int]:
    """Return the column that each lane holds under a stride of 2."""
    lanes, half = variant.vectors.lanes, _SHUFFLE_BYTES // variant.vectors.itemsize // 2
    return [
        operand + group + lane
        for group in range(0, lanes // 2, half)
        for operand in (0, lanes // 2)
        for lane in range(half)
    ]


def _load_lanes(variant: RowVariant, reader: Pointer, across: int) -> Iterator[Vector]:
    lanes = variant.vectors.lanes
    if variant.lane_stride == 1:
        yield reader.load(lanes)
        return
    # For one tap, the second load starts one early, so that it ends on the last element wanted.
    early = 2 - across
    left, right = reader.load(lanes), (reader + (lanes - early)).load(lanes)
    for side in range(across):
        picks = [2 * at + side + early * (2 * at >= lanes) for at in _lane_order(variant)]
        yield left.shuffled(picks, right)


def _in_order(variant: RowVariant, total: Vector) -> Vector:
    if variant.lane_stride == 1:
        return total
    return total.shuffled(list(map(_lane_order(variant).index, range(total.lanes))))
