"""The paired tile, which stands in for the gather tile on rows that `scale_rows` has copied.

Of each four terms it pairs the first two. Every other pair is taken as (b1 - a0)(a1 - b0), with
the opposite sign, so that the unwanted products cancel even if all the data is positive.
The loop leaves the core few slots to spare, so there is as little as can be between two tiles.
"""

from functools import partial
from itertools import chain

from opreg_numba._conv.paired.plan import CHUNK, HEIGHT, ROW_HEADER
from opreg_numba._conv.paired.rows import TileHeader, header_of, padded
from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    either,
    keep_order,
    loop,
    minimum,
    only_if,
    prefetch,
    repeat,
    select,
)
from opreg_numba._jit.records import Output, Weights
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import lookahead
from opreg_numba._micro.epilogue import Bias, finish
from opreg_numba._micro.gather_tile import Products, TileVariant
from opreg_numba._target.sizes import CACHE_LINE, ceil_div

_Sums = list[list[Variable[Vector]]]


@Routine.light
def multiply_pairs(
    variant: TileVariant,
    products: Products,
    rows: Pointer,
    b: Weights,
    c: Output,
    row_count: Int,
    _: Int,
    column_count: Int,
    bias: Pointer,
    addend: Output,
    _compared: Int,
    walks: Words,
    spare: Pointer,
    filter_pairs: Pointer,
) -> None:
    """The arguments are those of `multiply`. The survey has each filter's sum of pairs."""
    vectors, depth, count = variant.vectors, products.items[0].depth, padded(row_count)
    lanes, weight = vectors.lanes, vectors.types.weight
    columns = range(0, width := variant.breadth * lanes, lanes)
    masks = [Mask.first(column_count - at, lanes) if variant.is_masked else None for at in columns]
    biases = Bias(bias, lambda start: [(start + at).load(lanes) for at in columns] * HEIGHT)
    # Between them, the tiles of a block fetch the block of B that follows it.
    turns = count // HEIGHT * (fetches := ceil_div(width, vectors.line))
    ahead_step = minimum((turns + (CHUNK * width * weight.itemsize - 1)) // turns, CACHE_LINE)
    may_pair = select(filter_pairs.load(1).is_nan().any(), 0, 1).pinned()
    for first in loop(0, depth, products.block, may_be_empty=False):
        size = minimum(products.block, depth - first) * width
        block, ahead = b + first * width, Variable(Int.of(b + (first * width + size)))
        if weight.is_narrow:
            for at in loop(0, size, width):
                for column in columns:
                    (spare + (at + column)).store((block + (at + column)).load(lanes))
            block = spare
        a = Variable(Int.of(rows + (first + ROW_HEADER) * count))
        is_last = first + products.block >= depth
        is_fetching = is_last & (products.fetches > 0)
        has_errands = (select(is_fetching, 1, 0) | walks.address).pinned() > 0
        for row in loop(0, count, HEIGHT, may_be_empty=False):
            header = header_of(rows, row)
            with only_if(has_errands):
                lookahead.step(walks)
                with only_if(is_fetching):
                    for matrix in (c, either(addend.is_present(), addend, c)):
                        for place in _places(header, columns[:: vectors.line // lanes], matrix):
                            prefetch(place)
            sums = [[Variable(Vector.full(0, vectors)) for _ in columns] for _ in range(HEIGHT)]
            weights, is_paired = Variable(Int.of(block)), (header.is_paired[0] * may_pair) > 0
            for pairs in branches(is_paired):
                for again in repeat():
                    _add_chunk(rows.like(a.value), rows.like(weights.value), sums, pairs)
                    for _fetch in range(fetches):
                        prefetch(ahead.value)
                        ahead.value += ahead_step
                    a.value = (a.value + CHUNK * HEIGHT * vectors.itemsize).pinned()
                    weights.value = (weights.value + CHUNK * width * vectors.itemsize).pinned()
                    again.value = select(weights.value < Int.of(block + size), 1, 0)
            totals, kept = list(chain(*sums)), spare + (products.block + row) * width
            with only_if(first > 0):
                for n, total in enumerate(totals):
                    total.value += (kept + n * lanes).load(lanes)
            for is_done in branches(is_last):
                if is_done:
                    with only_if(is_paired):
                        _take_pairs_out(header, filter_pairs, sums)
                    for n, total in enumerate(totals):
                        total.value *= (header.inverses + n // len(columns)).broadcast(lanes)
                    places = partial(_places, header, columns)
                    finish(vectors, totals, c, places, products.activation, biases, addend, masks)
                else:
                    for n, total in enumerate(totals):
                        (kept + n * lanes).store(total.value)


def _places(header: TileHeader, columns: range, matrix: Pointer) -> list[Pointer]:
    starts = [matrix + header.outputs[n] for n in range(HEIGHT)]
    return [start + at for start in starts for at in columns]


def _vectors_at(start: Pointer, sums: _Sums) -> list[Vector]:
    """Load a value for each column of a tile."""
    lanes = sums[0][0].value.lanes
    return [(start + n * lanes).load(lanes) for n in range(len(sums[0]))]


def _take_pairs_out(header: TileHeader, filter_pairs: Pointer, sums: _Sums) -> None:
    by_filter = _vectors_at(filter_pairs, sums)
    for n, totals in enumerate(sums):
        for pairs, total in zip(by_filter, totals, strict=True):
            total.value += (header.pairs + n).broadcast(pairs.lanes) + pairs


def _add_chunk(a: Pointer, b: Pointer, sums: _Sums, is_paired: bool) -> None:
    width = sums[0][0].value.lanes * len(sums[0])
    if not is_paired:
        for k in range(CHUNK):
            _add_term(a + k, b + k * width, sums)
        return
    for k in (0, CHUNK // 2):
        firsts, seconds = (_vectors_at(b + (k + n) * width, sums) for n in (0, 1))
        for n, totals in enumerate(sums):
            a0, a1 = ((a + (n * CHUNK + k + at)).broadcast(firsts[0].lanes) for at in (0, 1))
            for b0, b1, total in zip(firsts, seconds, totals, strict=True):
                factors = (b1 - a0, a1 - b0) if k else (a0 + b1, a1 + b0)
                # Without the fence LLVM moves each sum into a factor's register, and runs out.
                total.value = total.value.intrinsic("arithmetic.fence").plus_product(*factors)
            keep_order()
        for n in (2, 3):
            _add_term(a + (k + n), b + (k + n) * width, sums)


def _add_term(a: Pointer, b: Pointer, sums: _Sums) -> None:
    weights = _vectors_at(b, sums)
    for n, totals in enumerate(sums):
        value = (a + n * CHUNK).broadcast(weights[0].lanes)
        for weight, total in zip(weights, totals, strict=True):
            total.value = total.value.plus_product(value, weight)
    keep_order()
