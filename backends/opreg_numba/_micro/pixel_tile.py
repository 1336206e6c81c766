"""The pixel tile: a few filters by a few vectors of pixels, for channels-first results.

It is the gather tile turned round. Weights are broadcast from where they lie, so they need no
packing, and each filter's results are stored straight into its plane.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    loop,
    minimum,
    only_if,
    prefetch,
    select,
)
from opreg_numba._jit.records import Code, Output, Size, Source, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, finish
from opreg_numba._micro.gather_tile import TileVariant, tile_rows, unrolled
from opreg_numba._target.types import Vectors

_PANELS_AHEAD = 2


class PixelProduct(NamedTuple):
    """A product of filters and staged pixels, which lie as [panel][term][a tile's width].

    Attributes:
        source_term: If the pixels are still to be staged, their step from term to term.
    """

    code: Code
    depth: Size
    weight_filter: Size
    weight_term: Size
    target_filter: Size
    activation: Activation
    source_term: Size = 0


_Terms = Callable[[Int], list[Vector]]


@Routine.light
def multiply_pixels(
    variant: TileVariant,
    product: PixelProduct,
    staged: Pointer,
    source: Source,
    weight: Weights,
    bias: Pointer,
    residual: Output,
    target: Output,
    filters: Int,
    pixels: Int,
) -> None:
    """The last panel ends on the last pixel, so it overlaps what comes before it.

    Given a `source`, the first filters stage it as they read it. A copy would only wait for it.
    """
    vectors, lanes = variant.vectors, variant.vectors.lanes
    columns = range(0, width := variant.breadth * lanes, lanes)
    lines = columns[:: max(vectors.line // lanes, 1)]

    def sweep(rows: list[Int], terms_of: Callable[[Pointer, Int], _Terms]) -> None:
        taps = [(weight + row * product.weight_filter).pinned() for row in rows]
        planes, biases = [row * product.target_filter for row in rows], _biases(vectors, bias, rows)
        for panel in loop((pixels + (width - 1)) // width):
            pixel = minimum(panel * width, pixels - width)
            terms = terms_of(staged + panel * product.depth * width, pixel)
            for place in _places(planes, lines, pixel + _PANELS_AHEAD * width, target):
                prefetch(place)
            sums = _sums(variant, product, taps, terms, biases)
            places = partial(_places, planes, columns, pixel)
            finish(vectors, sums, target, places, product.activation, addend=residual)

    def staging(panel: Pointer, pixel: Int) -> _Terms:
        cursor = Variable(Int.of(source + pixel))

        def terms(term: Int) -> list[Vector]:
            start = source.like(cursor.value)
            values = [(start + at).load(lanes) for at in columns]
            for at, value in zip(columns, values, strict=True):
                (panel + term * width + at).store(value)
            for at in lines:
                prefetch(start + (_PANELS_AHEAD * width + at))
            cursor.value = Int.of(start + product.source_term).pinned()
            return values

        return terms

    def reading(fetched: tuple[Int, Int], panel: Pointer, pixel: Int) -> _Terms:
        for term in loop(*fetched):
            for at in lines:
                prefetch(source + (term * product.source_term + pixels + pixel + at))
        return lambda term: [(panel + term * width + at).load(lanes) for at in columns]

    # A few filters stay in the first cache and are written in order, while the panels stream by.
    done, terms = (select(source.is_present(), n, 0) for n in (variant.height, product.depth))
    with only_if(source.is_present()):
        sweep([minimum(row, filters - 1) for row in range(variant.height)], staging)
    with only_if(filters > done):
        for rows in tile_rows(variant, filters - done):
            # Each of the other filters fetches one term of the pixels that come next.
            fetched = rows[0], minimum(rows[0] + len(rows), terms)
            sweep([done + row for row in rows], partial(reading, fetched))


def _biases(vectors: Vectors, bias: Pointer, rows: list[Int]) -> Pointer:
    biases = Pointer.on_stack(len(rows), vectors.element)
    biases.store(Vector.full(0, vectors._replace(lanes=len(rows))))
    with only_if(bias.is_present()):
        for index, row in enumerate(rows):
            (biases + index).store((bias + row).load(1))
    return biases


def _places(planes: list[Int], columns: range, pixel: Int, array: Pointer) -> list[Pointer]:
    """List where a tile's vectors lie in an array of the target's shape, filter by filter."""
    corner = (array + pixel).pinned()
    return [corner + plane + at for plane in planes for at in columns]


def _sums(
    variant: TileVariant, product: PixelProduct, taps: list[Pointer], terms: _Terms, biases: Pointer
) -> list[Variable[Vector]]:
    lanes = variant.vectors.lanes
    firsts = [(biases + row).broadcast(lanes) for row in range(len(taps))]
    sums = [[Variable(first) for _ in range(variant.breadth)] for first in firsts]
    column, step = Variable(Int.of(0)), product.weight_term.pinned()
    for term in unrolled(variant, len(taps), product.depth):
        values = terms(term)
        for tap, totals in zip(taps, sums, strict=True):
            factor = (tap + column.value).broadcast(lanes)
            for total, value in zip(totals, values, strict=True):
                total.value = total.value.plus_product(factor, value)
        column.value = (column.value + step).pinned()
    return list(chain(*sums))
