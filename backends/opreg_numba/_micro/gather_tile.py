"""The gather tile: C[outputs[m] + n] = the sum over k of A[rows[m] + columns[k]] * B[k][n].

A is broadcast and B is loaded as vectors. Rank, stride, dilation and layout all live in the offset
tables, so one tile serves convolutions, their gradients and Winograd's products.

For integers, an element of A or B is a 32-bit word of several values, and * is a dot instruction.
If B has 16-bit floats, the first tile of a block widens them, and leaves a copy for the others.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from opreg_numba._jit import integers
from opreg_numba._jit.ir import (
    Flag,
    Index,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Word,
    Words,
    call,
    either,
    keep_order,
    loop,
    maximum,
    minimum,
    only_if,
    prefetch,
    select,
)
from opreg_numba._jit.records import (
    NO_RECORDS,
    Code,
    Output,
    Size,
    Source,
    Table,
    Weights,
    each,
    unless,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import lookahead
from opreg_numba._micro.epilogue import (
    Activation,
    finish,
    finish_integers,
    first_floats,
    first_sums,
)
from opreg_numba._micro.terms import Term
from opreg_numba._target.sizes import CACHE_LINE, ceil_div
from opreg_numba._target.types import Vectors

_UNROLL = 4
# A larger tile hides its loop's overhead anyway. A tile of dot instructions is slower unrolled.
_MAX_UNROLLED_SUMS = 12
_SUMS_IN_FLIGHT = 8


class TileVariant(NamedTuple):
    """`height` rows by `breadth` vectors of accumulators.

    Attributes:
        is_lanewise: A is loaded as vectors too, for depthwise layers.
        is_masked: C may end inside a vector, and nothing past its last column is touched.
    """

    vectors: Vectors
    height: int
    breadth: int
    is_lanewise: bool = False
    term: Term = Term.PRODUCT
    is_masked: bool = False


class Product(NamedTuple):
    """One matrix product: where its three matrices start, and its column table.

    Attributes:
        table: For integers, where its part of the epilogue's table starts.
    """

    a: Size
    b: Size
    c: Size
    depth: Size
    columns: Table
    table: Size = 0


class Products(NamedTuple):
    """Matrix products that share their rows.

    Attributes:
        block: The most steps of k at a time, so that a block of B stays in the first cache.
        fetches: Whether C lies in a large array, and not in scratch that is in cache.
        streams, pitch: For the matrix tile, whether B does, and the lines from row to row of A.
    """

    code: Code
    items: list[Product]
    length: Size
    rows: Table
    outputs: Table
    block: Size
    activation: Activation = NO_RECORDS
    fetches: Size = 0
    streams: Size = 0
    pitch: Size = 0


class _Block(NamedTuple):
    """A range of k, and what the epilogue does with its sums."""

    a: Pointer
    b: Pointer
    c: Pointer
    columns: Words
    depth: Int
    bias: Pointer
    addend: Pointer
    activation: Activation
    compared: Pointer
    ahead: Variable[Int]
    ahead_step: Int
    fetches: Flag
    column_count: Int


def compute(
    products: Products,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    rows: Int,
    *,
    depth: Index = 2**62,
    columns: Index = 2**30,
    bias: Word = 0,
    addend: Word = 0,
    compared: Word = 0,
    walks: Index = 0,
    spare: Word = 0,
    survey: Word = 0,
    code: Int | None = None,
) -> None:
    """Emit a call of the compiled `multiply`, by default of the one that the products name."""
    options = bias, addend, compared, walks, spare, survey
    call(products.code if code is None else code, products, a, b, c, rows, depth, columns, *options)


@Routine.light
def multiply(
    variant: TileVariant,
    products: Products,
    a: Source,
    b: Weights,
    c: Output,
    row_count: Int,
    depth_limit: Int,
    column_count: Int,
    bias: Pointer,
    addend: Output,
    compared: Source,
    walks: Words,
    spare: Pointer,
    _survey: Int,
) -> None:
    """Compute each product on the first `row_count` rows.

    Args:
        column_count: The columns of C. Only a masked tile heeds it.
        bias: One value for each column of C, or null. For integers, the epilogue's table.
        addend: A matrix to add, laid out as C is. It may be null, or C itself.
        compared: For a signed term, the matrix H, laid out as C is.
        walks: What to fetch ahead after each tile, or null.
        spare: If B has 16-bit floats, room for a block of it in float32.
        _survey: For a tile that stands in for this one, what it must know of each column of B.
    """
    width = variant.breadth * variant.vectors.lanes
    tiles = (row_count + (variant.height - 1)) // variant.height
    fetches = tiles * _fetches_per_step(variant)
    weight = variant.vectors.types.weight
    ahead_step = (fetches + (width * weight.itemsize - 1)) // fetches
    for product in each(products.items, products.length):
        depth = minimum(product.depth, depth_limit)
        # A block of B stays in the first cache while the rows of A stream from the second.
        for first in loop(0, maximum(depth, 1), products.block):
            steps = minimum(products.block, depth - first)
            block_b = b + (product.b + first * width)
            block = _Block(
                a=a + product.a,
                b=block_b,
                c=c + product.c,
                columns=product.columns + first,
                depth=steps,
                bias=bias + product.table if variant.vectors.types.dot else bias.unless(first > 0),
                addend=either(first > 0, c, addend).skip(product.c),
                activation=unless(first + steps < depth, products.activation),
                compared=compared + product.c,
                ahead=Variable(Int.of(block_b + steps * width)),
                ahead_step=ahead_step,
                fetches=(products.fetches > 0) & first.equals(0),
                column_count=column_count,
            )
            if weight.is_narrow:
                _widening_tiles(variant, products, block, row_count, walks, spare)
            else:
                _tiles(variant, products, block, Int.of(0), row_count, walks)


def _tiles(
    variant: TileVariant, products: Products, block: _Block, first: Int, stop: Int, walks: Words
) -> None:
    waits = variant.term == Term.PRODUCT and not (variant.is_lanewise or variant.vectors.types.dot)
    for rows in tile_rows(variant, stop - first, lowest_height(variant) if waits else 1):
        lookahead.step(walks)
        _tile(variant, products, block, [first + row for row in rows])


def _widening_tiles(
    variant: TileVariant,
    products: Products,
    block: _Block,
    row_count: Int,
    walks: Words,
    spare: Pointer,
) -> None:
    """The first tile has the full height. If there are fewer rows, it repeats the last."""
    lookahead.step(walks)
    rows = [minimum(row, row_count - 1) for row in range(variant.height)]
    _tile(variant, products, block, rows, spare)
    with only_if(row_count > variant.height):
        _tiles(variant, products, block._replace(b=spare), Int.of(variant.height), row_count, walks)


def _fetches_per_step(variant: TileVariant) -> int:
    """Return enough for two tiles to fetch every line of B between them."""
    return ceil_div(variant.breadth * variant.vectors.lanes, 2 * variant.vectors.line)


def lowest_height(variant: TileVariant) -> int:
    """A lower tile of multiply-adds would wait for its sums, and so take just as long."""
    return min(ceil_div(_SUMS_IN_FLIGHT, variant.breadth), variant.height)


def tile_rows(variant: TileVariant, row_count: Int, lowest: int = 1) -> Iterator[list[Int]]:
    """Emit the loops over tiles, and yield each one's rows. The lowest may repeat its last.

    Tiles of near-equal height keep enough sums in flight; one short tile at the end would not.
    """
    tiles = (row_count + (variant.height - 1)) // variant.height
    short, taller = row_count // tiles, row_count % tiles
    for height in range(variant.height, lowest, -1):
        is_taller = short.equals(height - 1)
        start = select(is_taller, 0, taller * (short + 1))
        count = select(is_taller, taller, select(short.equals(height), tiles - taller, 0))
        for row in loop(start, start + count * height, height):
            yield [row + at for at in range(height)]
    start = select(short < lowest, 0, select(short.equals(lowest), taller * (short + 1), row_count))
    for row in loop(start, row_count, lowest):
        yield [minimum(row + at, row_count - 1) if at else row for at in range(lowest)]


def unrolled(variant: TileVariant, height: int, depth: Int) -> Iterator[Int]:
    """Emit the loop over k. Only the heights that do most of the work are worth unrolling."""
    done = Int.of(0)
    is_small = variant.height * variant.breadth <= _MAX_UNROLLED_SUMS
    if height > variant.height - 3 and is_small and not variant.vectors.types.dot:
        done = depth - depth % _UNROLL
        for first in loop(0, done, _UNROLL):
            for k in range(_UNROLL):
                yield first + k
                keep_order()
    yield from loop(done, depth)


def _tile(
    variant: TileVariant,
    products: Products,
    block: _Block,
    rows: list[Int],
    copy: Pointer | None = None,
) -> None:
    """Compute these rows of a block, and store what it loads of B in `copy`, if there is one."""
    lanes, height, outputs = variant.vectors.lanes, len(rows), products.outputs
    width = variant.breadth * lanes
    starts = [(block.a + products.rows[row]).pinned() for row in rows]
    types = variant.vectors.types
    if types.dot:
        firsts = first_sums(variant.vectors, block.bias, variant.breadth)
    else:
        firsts = first_floats(variant.vectors, block.bias, range(0, width, lanes))
    sums = [[Variable(first) for first in firsts] for _ in starts]

    # The lines that the epilogue will touch arrive while the sums are made.
    for matrix in (block.c, block.addend):
        with only_if(block.fetches & matrix.is_present()):
            for row in rows:
                for at in range(0, width, CACHE_LINE // types.output.itemsize):
                    prefetch(matrix + outputs[row] + at)

    # A low tile of integers waits for its weights, and has the registers to fetch them faster.
    streams = 2 if types.dot and height <= variant.height - 2 else 1
    row_bytes = width * types.weight.itemsize
    for k in unrolled(variant, height, block.depth):
        column = block.columns[k]
        weights = [(block.b + (k * width + at)).load(lanes) for at in range(0, width, lanes)]
        if copy is not None:
            for index, weight in enumerate(weights):
                (copy + (k * width + index * lanes)).store(weight)
            keep_order()
        for row, start, totals in zip(rows, starts, sums, strict=True):
            _add_terms(variant, start + column, weights, totals, block.compared + outputs[row])
        if variant.breadth > 1 and not variant.is_lanewise:
            # Between them, the tiles of a block fetch the block of B that follows it. A narrow
            # tile has more rows, whose addresses leave no registers for that.
            for _ in range(_fetches_per_step(variant)):
                for stream in range(streams):
                    prefetch(block.ahead.value + block.depth * (stream * row_bytes // streams))
                block.ahead.value += (block.ahead_step + (streams - 1)) // streams

    offsets, columns = [outputs[row] for row in rows], range(0, width, lanes)

    def places(matrix: Pointer) -> Iterator[Pointer]:
        return (matrix + offset + at for offset in offsets for at in columns)

    masks = [
        Mask.first(block.column_count - at, lanes) if variant.is_masked else None for at in columns
    ]
    vectors, c, activation, addend = variant.vectors, block.c, block.activation, block.addend
    if types.dot:
        finish_integers(vectors, sums, c, places, activation, block.bias, addend, masks)
    else:
        finish(vectors, list(chain(*sums)), c, places, activation, None, addend, masks)


def _add_terms(
    variant: TileVariant,
    source: Pointer,
    weights: list[Vector],
    sums: list[Variable[Vector]],
    compared: Pointer,
) -> None:
    lanes = variant.vectors.lanes
    if dot := variant.vectors.types.dot:
        if variant.is_lanewise:
            # [pixel][channel] becomes [channel][pixel], so that each word holds one channel's taps.
            order = [
                pixel * lanes + channel for channel in range(lanes) for pixel in range(dot.taps)
            ]
            words = source.load(len(order)).shuffled(order)
        else:
            words = Pointer.at(source, variant.vectors.element).broadcast(lanes)
        for weight, total in zip(weights, sums, strict=True):
            total.value = integers.plus_dot(dot, total.value, words, weight)
        return
    shared = None if variant.is_lanewise else source.broadcast(lanes)
    for index, (weight, total) in enumerate(zip(weights, sums, strict=True)):
        value = shared or (source + index * lanes).load(lanes)
        if variant.term.is_signed:
            factor, other = (value, weight) if variant.term == Term.SIGNED_A else (weight, value)
            sign = (other - (compared + index * lanes).load(lanes)).sign()
            total.value = total.value.plus_product(factor, sign)
        elif variant.term == Term.DISTANCE:
            total.value -= abs(value - weight)
        else:
            total.value = total.value.plus_product(value, weight)
