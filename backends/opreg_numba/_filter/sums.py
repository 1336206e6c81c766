"""Computes one step on one plane of a box, in tiles of two rows."""

from contextlib import nullcontext
from itertools import pairwise, product
from typing import NamedTuple

from opreg_numba._filter.plan import TILE_VECTORS, Step
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    Words,
    as_stored,
    loop,
    maximum,
    minimum,
    only_if,
    prefetch,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._target.types import Element, Vectors

_Row = list[Variable[Vector]]


class Sums(NamedTuple):
    """What the sums are compiled for. `cut` is the type that passes hand on, if it is another."""

    vectors: Vectors
    cut: Element | None
    skips_zeros: bool


def _add(source: Pointer, *terms: tuple[_Row, Vector]) -> None:
    """Load a row of vectors once, and add it to each row of sums with that row's weight."""
    lanes = terms[0][1].lanes
    for index in range(TILE_VECTORS):
        values = (source + index * lanes).load(lanes)
        for row, weight in terms:
            row[index].value = row[index].value.plus_product(values, weight)


def _tile(variant: Sums, step: Step, corner: Pointer, pitch: Int, weights: Pointer) -> list[_Row]:
    lanes, zero = variant.vectors.lanes, Vector.full(0, variant.vectors)
    upper, lower = ([Variable(zero) for _ in range(TILE_VECTORS)] for _ in range(2))
    for pair in loop(step.pairs):
        source, taps = corner + step.sources[pair], weights + step.weights[pair]
        near, far = taps.broadcast(lanes), (taps + lanes).broadcast(lanes)
        for row, start in ((upper, source), (lower, source + pitch)):
            values = [(start + index * lanes).load(lanes) for index in range(TILE_VECTORS + 1)]
            for total, (own, following) in zip(row, pairwise(values), strict=True):
                total.value = total.value.plus_product(own, near).plus_product(following, far)
    for column in loop(step.pairs, step.columns):
        source, taps = corner + step.sources[column], weights + step.weights[column]
        weight = Variable(taps.broadcast(lanes))
        is_kept = ~taps.load(1).compare("==", 0).any()
        with only_if(is_kept) if variant.skips_zeros else nullcontext():
            _add(source, (upper, weight.value))
            # What is this tap for the upper row is the tap before for the lower one.
            for tap in loop(1, step.height):
                following = (taps + tap * step.weight_step).broadcast(lanes)
                _add(source + tap * pitch, (upper, following), (lower, weight.value))
                weight.value = following
            _add(source + step.height * pitch, (lower, weight.value))
    return [upper, lower]


def _finish(variant: Sums, step: Step, sums: _Row, weights: Pointer) -> None:
    with only_if(step.divisor > 0):
        scale = weights.broadcast(variant.vectors.lanes)
        for total in sums:
            total.value = total.value / (scale * scale.holding(step.divisor))
    if variant.cut is not None:
        with only_if(step.is_cut > 0):
            for total in sums:
                total.value = as_stored(total.value, variant.cut)


@Routine
def sum_plane(
    variant: Sums,
    step: Step,
    weights: Pointer,
    source: Pointer,
    pitch: Int,
    target: Pointer,
    target_pitch: Int,
    rows: Int,
    width: Int,
    ahead: Words,
) -> None:
    """The last tile on each axis overlaps the one before. A lone one may pass the plane's end.

    `ahead` holds the address of a plane to prefetch, and its bytes per row and per element.
    """
    upcoming, row_bytes, itemsize = ahead[0], ahead[1], ahead[2]
    lanes, tile_width = variant.vectors.lanes, TILE_VECTORS * variant.vectors.lanes
    last_row, last_column = maximum(rows - 2, 0), maximum(width - tile_width, 0)
    for first_row in loop(0, rows, 2):
        for first_column in loop(0, width, tile_width):
            y, x = minimum(first_row, last_row), minimum(first_column, last_column)
            with only_if(itemsize > 0):
                for below, first in product((0, 1), range(0, tile_width, variant.vectors.line)):
                    prefetch(upcoming + (y + below) * row_bytes + (x + first) * itemsize)
            tile = _tile(variant, step, source + (y * pitch + x), pitch, weights)
            _finish(variant, step, tile[0] + tile[1], weights)
            for below, row in enumerate(tile):
                start = target + ((y + below) * target_pitch + x)
                for index, total in enumerate(row):
                    (start + index * lanes).store(total.value)
