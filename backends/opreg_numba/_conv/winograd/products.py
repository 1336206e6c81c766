"""Winograd's matrix products: the gather tile, with next to nothing between two tiles.

These sums are short and many, and have no epilogue. Their rows lie evenly apart, and are read in
order, product after product, so they are fetched a little ahead.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from opreg_numba._conv.winograd.overhangs import each_run
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    Words,
    keep_order,
    loop,
    maximum,
    minimum,
    only_if,
    prefetch,
    select,
)
from opreg_numba._jit.records import Size, each
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import lookahead
from opreg_numba._micro.gather_tile import Product, Products, TileVariant, lowest_height, tile_rows
from opreg_numba._target.sizes import CACHE_LINE, ceil_div

_UNROLL = 4
_BYTES_AHEAD = 2048
_LOWEST = 6  # rows. A lower tile waits for its sums, but to repeat a row costs a short sum more.


class _Matrix(NamedTuple):
    start: Pointer
    row_bytes: Int


class _Block(NamedTuple):
    """A range of one product's terms, and what its tiles fetch: the next weights and rows."""

    weights: Pointer
    columns: Words
    depth: Int
    start: Int
    next_weights: Variable[Int]
    weight_step: Int
    next_rows: Variable[Int]


@Routine.light
def multiply_spectra(
    variant: TileVariant,
    products: Products,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    row_count: Int,
    _depth: Int,
    _columns: Int,
    _bias: Int,
    _addend: Int,
    _compared: Int,
    walks: Words,
    runs: Words,
) -> None:
    """The arguments are those of `multiply`, with the runs of `overhangs` for its `spare`."""
    vectors, done = variant.vectors, Variable(Int.of(0))
    a_pitch, c_pitch = (
        table[minimum(row_count - 1, 1)] for table in (products.rows, products.outputs)
    )
    for run in each_run(runs):
        count = run.stop - run.first
        # What was left in the other sums might be denormal, and slow to transform.
        for skipped in loop(row_count - count):
            row = c + select(skipped < run.first, skipped, skipped + count) * c_pitch
            for product in each(products.items, run.products, done.value):
                for at in range(0, variant.breadth * vectors.lanes, vectors.lanes):
                    (row + (product.c + at)).store(Vector.full(0, vectors))
        with only_if(count > 0):
            left, result = (
                _Matrix(start + run.first * pitch, (pitch * vectors.itemsize).pinned())
                for start, pitch in ((a, a_pitch), (c, c_pitch))
            )
            items = each(products.items, run.products, done.value)
            _multiply(variant, items, products.block, left, b, result, count, walks)
        done.value += run.products


def _multiply(
    variant: TileVariant,
    items: Iterable[Product],
    most_terms: Size,
    a: _Matrix,
    b: Pointer,
    c: _Matrix,
    row_count: Int,
    walks: Words,
) -> None:
    width, itemsize = variant.breadth * variant.vectors.lanes, variant.vectors.itemsize
    fetches = (row_count + (variant.height - 1)) // variant.height * _fetches(variant)
    weight_step = ((fetches + (_UNROLL * width * itemsize - 1)) // fetches).pinned()
    for product in items:
        left, result = (a.start + product.a).pinned(), (c.start + product.c).pinned()
        next_rows = Variable(Int.of(left) + _BYTES_AHEAD)
        for first in loop(0, maximum(product.depth, 1), most_terms, may_be_empty=False):
            depth = minimum(most_terms, product.depth - first)
            weights = b + (product.b + first * width)
            fetched = Variable(Int.of(weights + depth * width)), weight_step, next_rows
            block = _Block(weights, product.columns + first, depth, first, *fetched)
            for rows in tile_rows(variant, row_count, min(lowest_height(variant), _LOWEST)):
                lookahead.step(walks)
                results = partial(_rows_of, result, c.row_bytes, rows)
                _tile(variant, block, _rows_of(left, a.row_bytes, rows), results)


def _rows_of(matrix: Pointer, pitch: Int, rows: list[Int]) -> list[Pointer]:
    """Find each row from the last, anew at each use: kept, they would be spilled."""
    addresses = [(Int.of(matrix) + rows[0].pinned() * pitch).pinned()]
    for before, row in pairwise(rows):
        addresses.append((addresses[-1] + (row - before) * pitch).pinned())
    return [matrix.like(address) for address in addresses]


def _fetches(variant: TileVariant) -> int:
    """Return enough in each turn for a lone tile to fetch every line of the next weights."""
    return ceil_div(_UNROLL * variant.breadth * variant.vectors.lanes, variant.vectors.line)


def _tile(
    variant: TileVariant, block: _Block, rows: list[Pointer], results: Callable[[], list[Pointer]]
) -> None:
    vectors = variant.vectors
    columns = range(0, width := variant.breadth * vectors.lanes, vectors.lanes)
    sums = [[Variable(Vector.full(0, vectors)) for _ in columns] for _ in rows]

    def add_term(k: Int) -> None:
        column = block.columns[k]
        weights = [(block.weights + (k * width + at)).load(vectors.lanes) for at in columns]
        for row, totals in zip(rows, sums, strict=True):
            value = (row + column).broadcast(vectors.lanes)
            for weight, total in zip(weights, totals, strict=True):
                total.value = total.value.plus_product(value, weight)
        keep_order()

    # A narrow tile has more rows, whose addresses leave no registers for fetching.
    is_wide = variant.breadth > 1
    for result in results() if is_wide else ():
        for at in range(0, width, vectors.line):
            prefetch(result + at)
    whole, read = block.depth // _UNROLL * _UNROLL, _UNROLL * len(rows) * vectors.itemsize * is_wide
    for first in loop(0, whole, _UNROLL):
        for k in range(_UNROLL):
            add_term(first + k)
            for _ in range(k, _fetches(variant) * is_wide, _UNROLL):
                prefetch(block.next_weights.value)
                block.next_weights.value += block.weight_step
        for offset in range(0, read, CACHE_LINE):
            prefetch(block.next_rows.value + offset)
        block.next_rows.value += read
    for last in loop(whole, block.depth):
        add_term(last)
    places = [result + at for result in results() for at in columns]
    with only_if(block.start > 0):
        for place, total in zip(places, chain(*sums), strict=True):
            total.value += place.load(vectors.lanes)
    for place, total in zip(places, chain(*sums), strict=True):
        place.store(total.value)
