"""Lets a transform work in the source or the target itself, with no staged copy.

A tile that reaches over an edge gets a table of offsets of its own. That leads each value outside
to a spare pixel, which holds zeros for the source, and is thrown away for the target.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opreg_numba._conv.winograd.axes import TiledAxis
from opreg_numba._conv.winograd.places import Place
from opreg_numba._conv.winograd.plan import TiledPlan
from opreg_numba._jit.ir import Flag, Int, Pointer, Variable, Words, call, loop, only_if, select
from opreg_numba._jit.records import NO_RECORDS, Code, Size, each, is_present
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tables import count_of
from opreg_numba._target.types import Vectors


class Along(NamedTuple):
    """On one axis, value v of tile t in unit u is `first + u * unit + t * step + v * spacing`."""

    size: Size
    first: Size
    units: Size
    unit: Size
    tiles: Size
    step: Size
    values: Size
    spacing: Size


class _Phase(NamedTuple):
    axes: list[Along]
    place: Place


class Edges(NamedTuple):
    """What it takes to make a box's tables for one side. `zeros` is the spare pixel's length."""

    code: Code
    phases: list[_Phase]
    length: Size
    tiles: Size
    zeros: Size


def phases_along(tiled: TiledAxis, size: int, units: int, is_source: bool) -> Iterator[Along]:
    window = tiled.source_window(1) if is_source else tiled.target_window(1)
    step = tiled.stride if is_source else tiled.target_phases
    values = tiled.products if is_source else tiled.outputs, tiled.interleave * step
    for start in tiled.source_starts if is_source else range(tiled.target_phases):
        yield Along(size, window.offset + start, units, window.scale, tiled.tiles, step, *values)


def with_edges(
    plan: TiledPlan, places: list[Place], is_source: bool, layout: ScratchLayout
) -> tuple[list[Place], Edges]:
    """Give each phase's place the room for its tables, if that side is not staged."""
    buffer, vectors = plan.source if is_source else plan.target, plan.work.vectors
    if buffer.size:
        return places, NO_RECORDS
    tiles, pixel = (
        count_of(places[0].tiles),
        layout.reserve(buffer.channels if is_source else buffer.tensor.channels),
    )
    room = tiles * (1 + count_of(places[0].values)) * 8 // vectors.itemsize
    places = [place._replace(tables=layout.reserve(room), pixel=pixel) for place in places]
    sides = itertools.repeat(is_source)
    axes = itertools.product(
        *map(phases_along, plan.tiles, buffer.tensor.sizes, plan.split.box, sides)
    )
    phases = list(map(_Phase, map(list, axes), places))
    code = _make_tables.compile(vectors)
    return places, Edges(code, phases, len(phases), tiles, buffer.channels * is_source)


def make_tables(edges: Edges, box: Words, corner: Pointer, memory: Pointer) -> None:
    """Emit the call that prepares for a box, whose window starts at `corner`."""
    with only_if(is_present(edges)):
        call(edges.code, edges, box, corner, memory)


def ends_inside(axis: Along, start: Int) -> Flag:
    """Say whether the last value of a tile lies before the end of an axis."""
    last: Int = start + (axis.values - 1) * axis.spacing
    return last < Int.of(axis.size)


def each_tile(axes: Sequence[Along], box: Words) -> Iterator[list[Int]]:
    """Emit the loops over a box's tiles, and yield where each starts."""
    if not axes:
        yield []
        return
    axis = axes[0]
    for unit in loop(box[0], box[0] + axis.units, may_be_empty=False):
        for tile in loop(axis.tiles, may_be_empty=False):
            for rest in each_tile(axes[1:], box + 1):
                yield [axis.first + unit * axis.unit + tile * axis.step, *rest]


def _each_value(axes: Sequence[Along], starts: Sequence[Int], is_inside: Flag) -> Iterator[Flag]:
    """Emit the loops over a tile's values, and yield whether each lies inside."""
    if not axes:
        yield is_inside
        return
    for value in loop(axes[0].values, may_be_empty=False):
        position = starts[0] + value * axes[0].spacing
        yield from _each_value(axes[1:], starts[1:], is_inside & position.is_index_of(axes[0].size))


@Routine.plain
def _make_tables(
    vectors: Vectors, edges: Edges, box: Words, corner: Pointer, memory: Pointer
) -> None:
    staging.fill_zeros(vectors, memory + edges.phases[0].place.pixel, edges.zeros)
    for phase in each(edges.phases, edges.length):
        place, axes = phase.place, [phase.axes[number] for number in range(4)]
        tables, tile = Words(memory + place.tables), Variable(Int.of(0))
        free = Variable((tables + edges.tiles).address)
        for starts in each_tile(axes, box):
            is_whole = is_in_batch = starts[0].is_index_of(axes[0].size)
            for start, axis in zip(starts[1:], axes[1:], strict=True):
                is_whole &= (start >= 0) & ends_inside(axis, start)
            tables[tile.value] = select(is_whole, place.values.address, free.value)
            with only_if(~is_whole):
                spare = (memory + place.pixel).distance_from(
                    corner + (place.start + place.tiles[tile.value])
                )
                value = Variable(Int.of(0))
                for is_inside in _each_value(axes[1:], starts[1:], is_in_batch):
                    Words(free.value)[value.value] = select(
                        is_inside, place.values[value.value], spare
                    )
                    value.value += 1
                free.value += 8 * value.value
            tile.value += 1
