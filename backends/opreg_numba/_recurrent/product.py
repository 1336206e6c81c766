"""Multiplies any number of rows by a matrix that is packed in panels.

Each sum takes its terms in order, so a result is the same whichever tile or thread computes it.
"""

from typing import NamedTuple

from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    call,
    loop,
    maximum,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Code, Size
from opreg_numba._jit.routine import Routine
from opreg_numba._products.matrix import Matrix
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Vectors

FEW_ROWS = 3  # more take the tiles of `multiply_panels`
_SUMS = 8  # at a time, which keeps the multipliers busy


class Variant(NamedTuple):
    """`breadth` is the vectors in a panel, and `tallest` the most rows that it takes itself."""

    vectors: Vectors
    breadth: int
    tallest: int


class Sharing(NamedTuple):
    """How a product is cut.

    Attributes:
        pieces: The tasks that share the panels.
        room: The weights that stay in the second cache while all rows pass.
    """

    many_rows: Code
    pieces: Size
    room: Size


class Product(NamedTuple):
    """`target = left @ panels`, for a whole number of panels.

    Attributes:
        is_backward: Take the panels from the last. Steps take turns at that, so that each starts
            with those that the one before has left in the cache.
    """

    target: Pointer
    target_row: Size
    left: Pointer
    left_row: Size
    panels: Pointer
    rows: Size
    depth: Size
    count: Size
    is_backward: Size


@Routine.light
def multiply(variant: Variant, sharing: Sharing, given: Product, _: Int, piece: Int) -> None:
    width, rows, depth = variant.breadth * variant.vectors.lanes, given.rows, given.depth
    first, stop = (given.count * (piece + end) // sharing.pieces for end in range(2))

    def block(number: Int, size: Int | int) -> Int:
        last = (stop - first - 1) // size * size
        return Int.of(first) + select(given.is_backward > 0, last - number, number)

    for height in range(1, variant.tallest + 1):
        count = ceil_div(_SUMS, height * variant.breadth)
        for number in loop(0, select(rows.equals(height), stop - first, 0), count):
            start = block(number, count)
            # A last block that is short repeats a panel.
            _tile(variant, given, height, [minimum(start + at, stop - 1) for at in range(count)])
    with only_if(rows > variant.tallest):
        most = maximum(sharing.room // maximum(depth * width, 1), 1)
        left = Matrix(given.left, given.left_row).passed()
        for number in loop(0, stop - first, most):
            start = block(number, most)
            target = Matrix(given.target + start * width, given.target_row).passed()
            panels, columns = (
                given.panels + start * depth * width,
                minimum(most, stop - start) * width,
            )
            call(sharing.many_rows, target, left, panels, rows, depth, columns, depth, 0)


def _tile(variant: Variant, given: Product, height: int, numbers: list[Int]) -> None:
    lanes, width = variant.vectors.lanes, variant.breadth * variant.vectors.lanes
    panels = [(given.panels + number * given.depth * width).pinned() for number in numbers]
    starts = [(given.left + row * given.left_row).pinned() for row in range(height)]
    places = [(n, at * lanes) for n in range(len(numbers)) for at in range(variant.breadth)]
    sums = [[Variable(Vector.full(0, variant.vectors)) for _ in starts] for _ in places]
    for term in loop(given.depth):
        factors = [(start + term).broadcast(lanes) for start in starts]
        for (n, at), totals in zip(places, sums, strict=True):
            weights = (panels[n] + term * width + at).load(lanes)
            for total, factor in zip(totals, factors, strict=True):
                total.value = total.value.plus_product(factor, weights)
    for (n, at), totals in zip(places, sums, strict=True):
        for row, total in enumerate(totals):
            (given.target + (row * given.target_row + numbers[n] * width + at)).store(total.value)
