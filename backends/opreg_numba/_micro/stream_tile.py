"""The gather tile for a few rows, whose time goes on waiting for the weights.

A core gets the most from memory when it reads at several places at once. So this takes a few terms
of one panel, then of the next, and so on. Weights in 16 bits are widened as they are loaded.
"""

from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, Words, loop, minimum, prefetch
from opreg_numba._jit.records import Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.gather_tile import Products, TileVariant, tile_rows
from opreg_numba._target.sizes import CACHE_LINE

_TERMS = 16  # of a panel at a time
_AHEAD_BYTES = 1024


@Routine.light
def multiply_streams(
    variant: TileVariant,
    products: Products,
    a: Pointer,
    b: Weights,
    sums: Pointer,
    row_count: Int,
    first: Int,
    stop: Int,
    step: Int,
) -> None:
    """Add one product to `sums`, as [panel][row][filter], for the panels in a range."""
    product, width = products.items[0], variant.breadth * variant.vectors.lanes
    for term in loop(0, product.depth, _TERMS):
        columns, count = product.columns + term, minimum(_TERMS, product.depth - term)
        done = Variable(Int.of(0))
        for panel in loop(first, stop, step):
            weights = b + (panel * product.depth + term) * width
            for height, row in tile_rows(variant, row_count):
                starts = [(a + products.rows[row + at]).pinned() for at in range(height)]
                _add_tile(
                    variant, starts, columns, count, weights, sums + (done.value + row) * width
                )
            done.value += row_count


def _add_tile(
    variant: TileVariant,
    starts: list[Pointer],
    columns: Words,
    count: Int,
    b: Pointer,
    totals: Pointer,
) -> None:
    lanes, zero = variant.vectors.lanes, Vector.full(0, variant.vectors)
    width = variant.breadth * lanes
    sums = [[Variable(zero) for _ in range(variant.breadth)] for _ in starts]
    for k in loop(count, may_be_empty=False):
        line, column = b + k * width, columns[k]
        for at in range(0, width * variant.vectors.types.weight.itemsize, CACHE_LINE):
            prefetch(Int.of(line) + (_AHEAD_BYTES + at))
        weights = [(line + at).load(lanes) for at in range(0, width, lanes)]
        for start, row in zip(starts, sums, strict=True):
            value = (start + column).broadcast(lanes)
            for total, weight in zip(row, weights, strict=True):
                total.value = total.value.plus_product(value, weight)
    for index, total in enumerate(each for row in sums for each in row):
        place = totals + index * lanes
        place.store(place.load(lanes) + total.value)
