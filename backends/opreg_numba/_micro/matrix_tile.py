"""The gather tile on AMX: 32 rows by 32 columns, of which each step takes 64 bytes of terms.

A register is loaded from evenly spaced rows. So A is first laid out in lines of 64 bytes, and a
product's `a` and `columns` count lines, as its `b` does those of one part. Row m has the terms of
step k in line `rows[m] * pitch + columns[k]`. `rows` must rise. It may skip some, as at the end of
an image's row, whose sums are dropped. Up to 15 rows after the last are read likewise.

A float32 is the sum of a high and a low bfloat16, to 17 bits. Each line of A is then followed by
its low part, and a step of B is [part][half of the columns][pair of terms][column].
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, product
from typing import NamedTuple

import numpy as np

from opreg_numba._jit import codegen
from opreg_numba._jit.ir import (
    Flag,
    Index,
    Int,
    Mask,
    Pointer,
    Variable,
    Words,
    branches,
    loop,
    maximum,
    minimum,
    only_if,
    prefetch,
    repeat,
    select,
)
from opreg_numba._jit.matrices import Registers
from opreg_numba._jit.records import Output
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import lookahead
from opreg_numba._micro.epilogue import Bias, finish, finish_integers, first_sums
from opreg_numba._micro.gather_tile import Product, Products
from opreg_numba._target.amx import FEATURES, SIDE, WIDTH, Unit, usable
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.dots import Dot
from opreg_numba._target.sizes import CACHE_LINE
from opreg_numba._target.types import FLOAT32, INT32, Types, Vectors

REGISTER_BYTES = SIDE * CACHE_LINE
_LEFT, _RIGHT = (4, 5), (6, 7)  # the operands' registers. The sums are in the first four.
_FINISHED_ROWS = 4  # at a time
_FETCHED_LINES = 4


class MatrixVariant(NamedTuple):
    """The values of A and of B have so many parts each. The two low ones are never multiplied."""

    vectors: Vectors
    unit: Unit
    left_parts: int = 1
    right_parts: int = 1

    @property
    def step_bytes(self) -> int:
        return self.right_parts * 2 * REGISTER_BYTES


def _add_step(
    variant: MatrixVariant,
    registers: Registers,
    lines: Sequence[Int],
    pitch: Index,
    b: Int,
    breadth: int,
) -> None:
    """Keep one side's registers from each product to the next: 8 loads serve 12 products.

    A register is loaded just before its first use, since that must wait for the last use.
    """
    instruction = dot.name if (dot := variant.vectors.types.dot) else "tdpbf16ps"
    held: dict[int, int] = {}
    for left, right in ((1, 0), (0, 0), (0, 1)):
        if left >= variant.left_parts or right >= variant.right_parts:
            continue
        for (row, line), column in product(enumerate(lines), range(breadth)):
            if held.get(_LEFT[row]) != left:
                registers.load(_LEFT[row], line + left * CACHE_LINE, pitch)
            if held.get(_RIGHT[column]) != right:
                registers.load(
                    _RIGHT[column], b + (2 * right + column) * REGISTER_BYTES, CACHE_LINE
                )
            held |= {_LEFT[row]: left, _RIGHT[column]: right}
            registers.add_product(instruction, 2 * row + column, _LEFT[row], _RIGHT[column])


def _store_sums(registers: Registers, sums: Pointer, row: int) -> None:
    for column in range(2):
        registers.store(2 * row + column, sums + (row * WIDTH + column) * SIDE, 4 * WIDTH)


class _Block(NamedTuple):
    """Some rows of a product. Those of the upper registers end at `middle`."""

    first: Int
    middle: Int
    stop: Int
    number: Int

    def part(self, number: Int, size: Int) -> tuple[Int, Int]:
        first = self.first + number * size
        return first, minimum(first + size, self.stop)


def _run_end(lines: Words, first: Int, count: Int) -> Int:
    """Return the end of the rows that are in the register which starts on row `first`."""
    stop = Variable(minimum(first + SIDE, count))
    for again in repeat():
        with only_if(first < count):
            again.value = select(lines[stop.value - 1] >= lines[first] + SIDE, 1, 0)
            stop.value -= again.value
    return stop.value


class _Results(NamedTuple):
    """What the epilogue reads and writes."""

    products: Products
    c: Pointer
    columns: Int
    bias: Pointer
    addend: Pointer
    walks: Words

    def of(self, vectors: Vectors, block: _Block) -> "_Results":
        item: Product = self.products.items[block.number]  # type: ignore[call-overload]
        bias = self.bias + item.table if vectors.types.dot else self.bias
        return self._replace(c=self.c + item.c, bias=bias, addend=self.addend.skip(item.c))


@Routine.light
def multiply_matrices(
    variant: MatrixVariant,
    products: Products,
    a: Int,
    b: Int,
    c: Output,
    row_count: Int,
    _depth_limit: Int,
    column_count: Int,
    bias: Pointer,
    addend: Output,
    _compared: Int,
    walks: Words,
    _spare: Int,
    _survey: Int,
) -> None:
    """Do as the gather tile's `multiply`, on at least one product and one row."""
    registers, vectors = Registers.of(variant.unit), variant.vectors
    sums, pitch = Pointer.on_stack(WIDTH * WIDTH, vectors.element), products.pitch * CACHE_LINE
    results = _Results(products, c, column_count, bias, addend, walks)
    last, ahead = [Variable(Int.of(0)) for _ in _Block._fields], _Ahead(variant, row_count)
    # Both operands stream from the second cache. While the matrix unit sums one block, the vector
    # units finish the block before it, a few rows after each step.
    for again in repeat():
        before = _Block(*(each.value for each in last))
        block = _next_block(products, before, row_count)
        again.value = block.stop - block.first
        item: Product = products.items[block.number]  # type: ignore[call-overload]
        firsts = (products.rows[minimum(row, row_count - 1)] for row in block[:2])
        starts = [a + (item.a * CACHE_LINE + first * pitch) for first in firsts]
        weights, depth = (
            b + item.b * (variant.right_parts * CACHE_LINE),
            select(again.value > 0, item.depth, 0),
        )
        ahead.start_if(block.first.equals(0), weights + depth * variant.step_bytes)
        steps = maximum(depth, 1)
        pace = select(steps < 2, WIDTH, select(steps < 4, 16, select(steps < 8, 8, _FINISHED_ROWS)))
        for register in range(4):
            registers.zero(register)
        for k in loop(steps, may_be_empty=False):
            with only_if(k < depth):
                lines = [start + item.columns[k] * CACHE_LINE for start in starts]
                step = weights + k * variant.step_bytes
                for is_tall in branches(block.middle < block.stop):
                    for is_wide in branches(column_count > SIDE):
                        _add_step(
                            variant, registers, lines[: 1 + is_tall], pitch, step, 1 + is_wide
                        )
                with only_if(products.streams > 0):
                    ahead.step()
            with only_if(k * pace < WIDTH):
                _fetch_results(vectors, results.of(vectors, block), *block.part(k, pace))
                for first in loop(*before.part(k, pace), _FINISHED_ROWS):
                    _finish(vectors, results.of(vectors, before), before, first, sums)
        for row in range(2):
            with only_if(block[row] < block[row + 1]):
                _store_sums(registers, sums, row)
        for variable, value in zip(last, block, strict=True):
            variable.value = value


def _next_block(products: Products, before: _Block, row_count: Int) -> _Block:
    """After the last, this has no rows."""
    moves_on = (before.stop >= row_count) & (before.number + 1 < products.length)
    first = select(moves_on, 0, before.stop)
    middle = _run_end(products.rows, first, row_count)
    stop = _run_end(products.rows, middle, row_count)
    return _Block(first, middle, stop, before.number + select(moves_on, 1, 0))


class _Ahead:
    """Between them, a product's blocks fetch as much of B as each reads, from what follows it."""

    def __init__(self, variant: MatrixVariant, row_count: Int) -> None:
        blocks = (row_count + (WIDTH - 1)) // WIDTH
        self._share = (blocks + (variant.step_bytes - 1)) // blocks
        self._address = Variable(Int.of(0))

    def start_if(self, flag: Flag, address: Int) -> None:
        self._address.value = select(flag, address, self._address.value)

    def step(self) -> None:
        start = self._address.value
        self._address.value = stop = start + self._share
        for first in loop(start, stop, _FETCHED_LINES * CACHE_LINE, may_be_empty=False):
            for line in range(_FETCHED_LINES):
                prefetch(first + line * CACHE_LINE)


def _fetch_results(vectors: Vectors, results: _Results, first: Int, stop: Int) -> None:
    for matrix in (results.c, results.addend):
        with only_if((results.products.fetches > 0) & matrix.is_present()):
            for row in loop(first, stop):
                for at in range(0, WIDTH, CACHE_LINE // vectors.types.output.itemsize):
                    prefetch(matrix + results.products.outputs[row] + at)


def _finish(vectors: Vectors, results: _Results, block: _Block, first: Int, sums: Pointer) -> None:
    """Run the epilogue on a few of a block's rows. If it has too few, the last is repeated."""
    lookahead.step(results.walks)
    lanes, products = vectors.lanes, results.products
    columns, values, offsets = range(0, WIDTH, lanes), [], []
    upper, lower = products.rows[block.first], products.rows[minimum(block.middle, block.stop - 1)]
    for row in (minimum(first + at, block.stop - 1) for at in range(_FINISHED_ROWS)):
        place = products.rows[row] - select(row < block.middle, upper, lower - SIDE)
        values.append([Variable((sums + place * WIDTH + at).load(lanes)) for at in columns])
        offsets.append(products.outputs[row])
    masks = [Mask.first(minimum(results.columns, WIDTH) - at, lanes) for at in columns]
    ends = results.c, functools.partial(_places, offsets, columns), products.activation
    if vectors.types.dot:
        starts = first_sums(vectors, results.bias, len(columns)) * _FINISHED_ROWS
        for total, start in zip(chain(*values), starts, strict=True):
            total.value += start
        finish_integers(vectors, values, *ends, results.bias, results.addend, masks)
    else:
        bias = Bias(results.bias, lambda start: cycle([(start + at).load(lanes) for at in columns]))
        finish(vectors, [*chain(*values)], *ends, bias, results.addend, masks)


def _places(offsets: list[Int], columns: range, matrix: Pointer) -> Iterator[Pointer]:
    return (matrix + offset + at for offset in offsets for at in columns)


@Routine.plain
def _one_step(variant: MatrixVariant, a: Int, b: Int, sums: Pointer) -> None:
    registers, pitch = Registers.of(variant.unit), variant.left_parts * CACHE_LINE
    for register in range(4):
        registers.zero(register)
    _add_step(variant, registers, [a, a + SIDE * pitch], pitch, b, 2)
    for row in range(2):
        _store_sums(registers, sums, row)


def _is_right(variant: MatrixVariant) -> bool:
    """Compare one step on small whole numbers with plain sums."""
    is_bytes, parts = bool(variant.vectors.types.dot), variant.left_parts
    taps = 4 if is_bytes else 2
    numbers = (np.arange(2 * parts * WIDTH * SIDE * taps) ** 2 % 251).reshape(2, -1)
    a = numbers[0].reshape(WIDTH, parts, SIDE, taps)
    b = numbers[1].reshape(parts, 2, SIDE, SIDE, taps) - 125
    pairs = [(0, 0), (0, 1), (1, 0)][: 2 * parts - 1]
    expected = sum(np.einsum("mkt,hknt->mhn", a[:, left], b[right]) for left, right in pairs)
    operands = [
        each.astype(np.uint8) if is_bytes else each.astype("<f4").view("<u2")[..., 1::2].copy()
        for each in (a, b)
    ]
    sums = np.zeros((WIDTH, 2, SIDE), variant.vectors.element.name)
    _one_step.function(variant)(*(each.ctypes.data for each in (*operands, sums)))
    return np.array_equal(sums, expected)


@functools.cache
def why_broken(unit: Unit, dot: Dot | None = None) -> str | None:
    """Try a unit's instruction for split floats, or this one for bytes, before its first use."""
    if unit is Unit.AMX and not codegen.features().issuperset(FEATURES):
        return "LLVM finds no AMX on this CPU"
    element, parts = (INT32, 1) if dot else (FLOAT32, 2)
    variant = MatrixVariant(
        Vectors(Types(element, element, element, element, dot), SIDE), unit, parts, parts
    )
    return None if _is_right(variant) else "a trial product on AMX came out wrong"


def tried_unit(cpu: Cpu) -> Unit:
    """Return what runs a kernel of split products. On an ImportError opreg chooses another."""
    if reason := why_broken(unit := usable(cpu.matrix)):
        raise ImportError(reason)
    return unit
