"""The row tile: one filter over one plane, with vectors along the rows."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import NamedTuple

from opreg_numba._conv.rows.plan import Strips
from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Stride,
    Variable,
    Vector,
    Words,
    either,
    loop,
    minimum,
    only_if,
)
from opreg_numba._jit.records import Code, Output, Size, Source, Table, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, finish, walk_from
from opreg_numba._micro.lookahead import fetch_runs
from opreg_numba._target.types import Vectors

_SHUFFLE_BYTES = 16  # a shuffle is cheapest within groups of this size
STRIP_WORDS = 4  # where a strip starts: in the source, in the weight, and in pixels along y and x


class RowVariant(NamedTuple):
    """What a sweep is compiled for.

    Attributes:
        step: The layer's stride along x.
        lane_stride: How far the source moves from one lane to the next. Within a phase, that is 1.
        kinds: The (taps down, taps across) of each kind of strip that occurs. Under a lane stride
            of 2, the even and the odd elements of two loads serve two neighbouring taps.
        is_masked: The source is read in place, and the loads leave out what lies on padding.
    """

    vectors: Vectors
    strips: Strips
    step: int
    lane_stride: int
    kinds: tuple[tuple[int, int], ...]
    is_masked: bool


class StripList(NamedTuple):
    """For each strip of one kind in turn, where it starts: `STRIP_WORDS` numbers."""

    starts: Table
    length: Size


class Edge(NamedTuple):
    """Along y or x, output i starts to read at `i * step + offset`, of a source of this size."""

    size: Size
    step: Size
    offset: Size


class Sweep(NamedTuple):
    """One plane's work. It has at least a tile's rows and, unless masked, a vector's columns.

    Attributes:
        grain: The rows from one of a tile's vectors to the next. When a long row is folded, each
            of its elements counts as a row, so this is a vector.
        weight_group, weight_filter, tap_down, tap_across: The weight's strides.
    """

    code: Code
    rows: Size
    columns: Size
    grain: Size
    source_row: Size
    target_row: Size
    lists: list[StripList]
    weight_group: Size
    weight_filter: Size
    tap_down: Size
    tap_across: Size
    activation: Activation
    fetches: Size
    y: Edge
    x: Edge


class Planes(NamedTuple):
    """The planes of one task: one for each filter of each group. Its box starts at `top, left`."""

    top: Size
    left: Size
    groups: Size
    filters: Size
    source_group: Size
    target_plane: Size


class _Strides(NamedTuple):
    weight: Stride
    source: Stride
    target: Stride


@Routine
def sweep(
    variant: RowVariant,
    plane: Sweep,
    planes: Planes,
    source: Source,
    weight: Weights,
    bias: Pointer,
    residual: Output,
    target: Output,
    cursors: Words,
) -> None:
    """Unless it is masked, the last tile in each direction overlaps the one before."""
    tile, element, lanes = variant.strips, variant.vectors.element, variant.vectors.lanes
    pitches = plane.grain * plane.source_row // tile.stride, plane.grain * plane.target_row
    strides = _Strides(*(Stride(pitch, element) for pitch in (plane.tap_down, *pitches)))
    zero = Pointer.on_stack(1, element)
    zero.store(Vector.full(0, variant.vectors._replace(lanes=1)))
    # A group's source stays in the first cache while its filters pass over it.
    for group, index in _each_plane(planes):
        number = group * planes.filters + index
        taps = weight + (group * plane.weight_group + index * plane.weight_filter)
        for row, column in _each_tile(variant, plane):
            with only_if(plane.fetches > 0):
                loads = tile.height * tile.stride * variant.step
                fetch_runs(variant.vectors, cursors, loads, tile.height)
            first = either(bias.is_present(), bias + number, zero).broadcast(lanes)
            sums = [Variable(first) for _ in range(tile.height)]
            start = group * planes.source_group + row * plane.source_row
            corner = source + (start + column * variant.lane_stride)
            top = (planes.top + row) * plane.y.step + plane.y.offset
            left = (planes.left + column) * plane.x.step + plane.x.offset
            for kind, strip in _each_strip(variant, plane):
                readers = (corner + strip[0]).walk(strides.source)
                weights = _weights(variant, plane, (taps + strip[1]).walk(strides.weight), kind)
                _add_strip(variant, plane, readers, top + strip[2], left + strip[3], weights, sums)
            for total in sums:
                total.value = _in_order(variant, total.value)
            offset = number * planes.target_plane + row * plane.target_row + column
            places = walk_from(offset, strides.target)
            kept = Mask.first(plane.columns - column, lanes) if variant.is_masked else None
            finish(variant.vectors, sums, target, places, plane.activation, None, residual, [kept])


def _each_plane(planes: Planes) -> Iterator[tuple[Int, Int]]:
    for group in loop(planes.groups):
        for index in loop(planes.filters):
            yield group, index


def _each_tile(variant: RowVariant, plane: Sweep) -> Iterator[tuple[Int, Int]]:
    rows, lanes = variant.strips.height * plane.grain, variant.vectors.lanes
    for first_row in loop(0, plane.rows, rows):
        row = minimum(first_row, plane.rows - rows)
        for column in loop(0, plane.columns, lanes):
            yield row, column if variant.is_masked else minimum(column, plane.columns - lanes)


def _each_strip(variant: RowVariant, plane: Sweep) -> Iterator[tuple[tuple[int, int], Words]]:
    for kind, strips in zip(variant.kinds, plane.lists, strict=False):
        for first in loop(0, STRIP_WORDS * strips.length, STRIP_WORDS):
            yield kind, strips.starts + first


def _weights(
    variant: RowVariant, plane: Sweep, taps: Iterator[Pointer], kind: tuple[int, int]
) -> list[list[Vector]]:
    (down, across), lanes = kind, variant.vectors.lanes
    return [
        [(tap + side * plane.tap_across).broadcast(lanes) for side in range(across)]
        for tap in islice(taps, down)
    ]


def _add_strip(
    variant: RowVariant,
    plane: Sweep,
    readers: Iterator[Pointer],
    top: Int,
    left: Int,
    weights: list[list[Vector]],
    sums: list[Variable[Vector]],
) -> None:
    """Add one strip's products. Its first load starts at row `top` and column `left`."""
    lanes, across = variant.vectors.lanes, len(weights[0])
    # For one tap, a second load starts one early, so that it ends on the last element wanted.
    starts = [0, lanes - 2 + across][: variant.lane_stride]
    masks = [
        Mask.inside(left + at, plane.x.size, lanes) if variant.is_masked else None for at in starts
    ]
    step, row = (plane.y.step // variant.strips.stride).pinned(), top
    for users, reader in zip(variant.strips.uses(len(weights)), readers, strict=False):
        with only_if(row.is_index_of(plane.y.size)) if variant.is_masked else nullcontext():
            parts = zip(starts, masks, strict=True)
            loaded = [(reader + at).load(lanes, mask) for at, mask in parts]
            for side, value in enumerate(_by_tap(variant, loaded, across)):
                for output, tap in users:
                    sums[output].value = sums[output].value.plus_product(value, weights[tap][side])
        row = (row + step).pinned()


def _lane_order(variant: RowVariant) -> list[int]:
    """Return the column that each lane holds under a stride of 2."""
    lanes, half = variant.vectors.lanes, _SHUFFLE_BYTES // variant.vectors.itemsize // 2
    return [
        operand + group + lane
        for group in range(0, lanes // 2, half)
        for operand in (0, lanes // 2)
        for lane in range(half)
    ]


def _by_tap(variant: RowVariant, loaded: list[Vector], across: int) -> Iterator[Vector]:
    """Yield the elements that each of some neighbouring taps reads."""
    if variant.lane_stride == 1:
        yield loaded[0]
        return
    lanes, early = variant.vectors.lanes, 2 - across
    for side in range(across):
        picks = [2 * at + side + early * (2 * at >= lanes) for at in _lane_order(variant)]
        yield loaded[0].shuffled(picks, loaded[1])


def _in_order(variant: RowVariant, total: Vector) -> Vector:
    if variant.lane_stride == 1:
        return total
    return total.shuffled(list(map(_lane_order(variant).index, range(total.lanes))))
