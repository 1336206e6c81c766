"""The product of many rows, whose right factor is first staged in panels of one tile's width."""

from opreg_numba._jit.ir import (
    Flag,
    Int,
    Pointer,
    Variable,
    Vector,
    branches,
    either,
    loop,
    minimum,
    only_if,
    overlapping,
    prefetch,
    select,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import columns_of
from opreg_numba._micro.gather_tile import TileVariant
from opreg_numba._products.matrix import Matrix, covering, deliver, received, rounded_up

_SHORTER = 2  # the rows that a short tile lacks


@Routine.light
def stage(tile: TileVariant, panels: Pointer, given: Matrix, depth: Int, columns: Int) -> None:
    """Lay a matrix out as [panel][term][column]. Its last vector is filled up with any numbers."""
    b = received(given, tile.vectors.types.source)
    lanes, side = tile.vectors.lanes, tile.vectors.transposed
    width = tile.breadth * lanes

    def place(term: Int, column: Int) -> Pointer:
        return panels + ((column // width * depth + term) * width + column % width)

    for is_plain in branches(b.column.equals(1)):
        if is_plain:
            whole = columns - columns % width
            for term in loop(depth):
                reader = b.at(term)
                prefetch(reader + columns + (tile.vectors.line - 1))  # for the next block
                for first in loop(0, whole, width):
                    writer = panels + (first * depth + term * width)
                    for at in range(0, width, lanes):
                        (writer + at).store((reader + first + at).load(lanes))
                for rest, mask in covering(columns - whole, lanes):
                    (place(term, whole) + rest).store((reader + whole + rest).load(lanes, mask))
            continue
        for first in loop(0, rounded_up(columns, lanes), side):
            with only_if(depth >= side):
                lines = [b.at(0, minimum(first + at, columns - 1)).pinned() for at in range(side)]
                for term in overlapping(depth, side):
                    writer = place(term, first)
                    for at, vector in enumerate(columns_of([line + term for line in lines])):
                        (writer + at * width).store(vector)
            for term in loop(select(depth < side, depth, 0)):
                for column in loop(first, first + side):
                    place(term, column).store(b.at(term, minimum(column, columns - 1)).load(1))


@Routine.light
def multiply_panels(
    tile: TileVariant,
    target: Matrix,
    left: Matrix,
    panels: Pointer,
    rows: Int,
    depth: Int,
    columns: Int,
    staged_depth: Int,
    adds: Int,
) -> None:
    """A few rows stay in the first cache, while the panels stream by.

    Tiles have two heights, which cover the rows with at most one to spare. That repeats the last.
    """
    c, a, lanes = received(target), received(left), tile.vectors.lanes
    width = tile.breadth * lanes
    spare = Pointer.on_stack(tile.height * width, tile.vectors.element)
    tiles = (rows + (tile.height - 1)) // tile.height
    tall = (tiles - minimum(tiles, (tiles * tile.height - rows) // _SHORTER)) * tile.height
    runs = (tile.height, Int.of(0), tall), (tile.height - _SHORTER, tall, rows)
    for height, first, stop in runs:
        for row in loop(first, stop, height):
            count = minimum(height, rows - row)
            last = count - 1
            starts = [a.at(row + minimum(at, last)).pinned() for at in range(height)]
            for column in loop(0, columns, width):
                rest, panel = minimum(columns - column, width), panels + column * staged_depth
                is_ragged = rest % lanes > 0
                corner = either(is_ragged, spare, c.at(row) + column)
                into = Matrix(corner, select(is_ragged, width, c.row))
                for breadth in range(tile.breadth, 0, -1):
                    with only_if(((rest + (lanes - 1)) // lanes).equals(breadth)):
                        sums = _sums(tile, breadth, starts, a.column, panel, depth)
                        _store(sums, into, last, (adds > 0) & ~is_ragged)
                for at in loop(select(is_ragged, count, 0)):
                    deliver(spare + at * width, c.at(row + at) + column, rest, adds > 0, lanes)


def _sums(
    tile: TileVariant, breadth: int, starts: list[Pointer], step: Int, panel: Pointer, depth: Int
) -> list[list[Variable[Vector]]]:
    lanes, zero = tile.vectors.lanes, Vector.full(0, tile.vectors)
    sums = [[Variable(zero) for _ in range(breadth)] for _ in starts]
    offset, width = Variable(Int.of(0)), tile.breadth * lanes
    for term in loop(0, depth * width, width):
        values = [(panel + term + at * lanes).load(lanes) for at in range(breadth)]
        for start, totals in zip(starts, sums, strict=True):
            factor = (start + offset.value).broadcast(lanes)
            for total, value in zip(totals, values, strict=True):
                total.value = total.value.plus_product(factor, value)
        offset.value = (offset.value + step).pinned()
    return sums


def _store(sums: list[list[Variable[Vector]]], c: Matrix, last: Int, adds: Flag) -> None:
    """All is read before any is written, since a row may be there twice."""
    step, lanes = c.row.pinned(), sums[0][0].value.lanes
    lines = [c.start + minimum(row, last) * step for row in range(len(sums))]
    places = [
        (line + at * lanes, total)
        for line, totals in zip(lines, sums, strict=True)
        for at, total in enumerate(totals)
    ]
    with only_if(adds):
        for place, total in places:
            total.value += place.load(lanes)
    for place, total in places:
        place.store(total.value)
