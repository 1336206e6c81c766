"""Multiplies blocks of matrices on AMX, once both factors are split into bfloat16 parts.

Any finite value is split, so one that meets only zeros changes nothing. A task notes the range of
what it splits, and looks at its results only if something could have overflowed or underflowed.
If they are in doubt, the plain kernel computes that product or head again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray
from propcache import cached_property

from opreg import Problem
from opreg.sizes import Deferred
from opreg_numba._jit.ir import (
    Flag,
    Index,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    call,
    either,
    loop,
    minimum,
    only_if,
    select,
)
from opreg_numba._jit.records import Code, Size, Table, read
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import columns_of, fill
from opreg_numba._micro.gather_tile import Product, Products, compute
from opreg_numba._micro.matrix_tile import MatrixVariant, multiply_matrices, tried_unit
from opreg_numba._micro.splitting import LINE, MAGNITUDE, load_some, store_parts
from opreg_numba._products.matrix import Matrix, covering, received
from opreg_numba._runtime import marks
from opreg_numba._runtime.job import Job, JobOp
from opreg_numba._runtime.tables import steps
from opreg_numba._target.amx import SIDE, TERMS, WIDTH, pitch_of
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import FLOAT32, INT32, Vectors

MOST_ROWS = 128  # of one product
MOST_COARSE = 512  # rows or columns of a factor whose coarseness counts
_PANELS = 16  # in one call of the tile
_REGISTER = SIDE * SIDE
_LARGEST_HIGH = 2.0**128 - 2.0**120
# With no other magnitudes than these and zero, no product or sum leaves the normal range.
_TINY, _HUGE = 2.0**-50, 2.0**50
LEAST_RESULT = 2.0**-90  # what AMX drops as denormal is nothing beside it
# Of two numbers whose product is exact, one has none of these bits.
_FINE_BITS = 0x7FF


class Splitter(NamedTuple):
    """`rows` and `columns` are the tile's tables, for any product."""

    split: Code
    multiply: Code
    tile: Code
    rows: Table
    columns: Table


def splitter_of(vectors: Vectors, cpu: Cpu, depth: int) -> Splitter:
    tile = multiply_matrices.compile(MatrixVariant(vectors.wide, tried_unit(cpu), 2, 2))
    tables = steps(MOST_ROWS, 1), steps(ceil_div(depth, TERMS), 2)
    return Splitter(_split.compile(vectors), _multiply.compile(vectors.wide), tile, *tables)


class Range:
    """The largest magnitude of some values, and the smallest that is not zero, lane by lane."""

    def __init__(self, words: Pointer | None = None) -> None:
        self.words = words or Pointer.on_stack(2 * SIDE, INT32)
        if words is None:
            self.store(zero := Vector.full(0, LINE), zero - 1)

    def load(self) -> tuple[Vector, Vector]:
        """The second is less 1, so that a zero is the largest without a sign."""
        return self.words.load(SIDE), (self.words + SIDE).load(SIDE)

    def store(self, peak: Vector, least: Vector) -> None:
        self.words.store(peak)
        (self.words + SIDE).store(least)

    def exceeds(self, bound: float) -> Flag:
        return (~(self.load()[0].viewed(FLOAT32) <= bound)).any()

    @property
    def is_finite(self) -> Flag:
        return ~(~(self.load()[0].viewed(FLOAT32) < math.inf)).any()

    @property
    def has_huge(self) -> Flag:
        return self.exceeds(_HUGE)

    @property
    def has_tiny(self) -> Flag:
        return (self.load()[1].viewed(FLOAT32) < _TINY).any()

    def peak(self) -> Vector:
        """Return the largest in each lane."""
        values = self.load()[0].viewed(FLOAT32)
        for shift in (8, 4, 2, 1):
            values = values.peak_with(values.shuffled([lane ^ shift for lane in range(SIDE)]))
        return values


class _Target(NamedTuple):
    """Where the words of a split factor go. A line holds a step of one row, or a pair of terms.

    Attributes:
        panel, half: The distances between groups of 32 rows, and between the halves of one.
        is_left: Whether a line must end up with the terms of a row.
    """

    start: Pointer
    line: Size
    part: Size
    step: Size
    half: Size
    panel: Size
    is_left: Size

    def at(self, row: Int) -> Pointer:
        offset: Int = row // WIDTH * self.panel + row // SIDE % 2 * self.half
        return self.start + offset


@Routine.light
def _split(
    vectors: Vectors,
    given: Matrix,
    rows: Int,
    depth: Int,
    record: _Target,
    words: Int,
    table: Words,
) -> Int:
    """Split a matrix of (row, term), and widen a `Range` by it. Return 1 if some row is coarse.

    If its terms do not lie side by side, a table may say where each is.
    """
    source, count = received(given, vectors.types.source), (depth + (TERMS - 1)) // TERMS
    target = _Target(*(getattr(record, name) for name in _Target._fields))
    found = Range(Pointer.at(words, INT32))
    (peak, least), zero = map(Variable, found.load()), Vector.full(0, LINE)
    is_coarse, has_rows = Variable(Int.of(0)), source.column.equals(1)

    def split(place: Pointer, first: Vector, second: Vector) -> Vector:
        for magnitude in (first.bits() & MAGNITUDE, second.bits() & MAGNITUDE):
            peak.value = peak.value.intrinsic("smax", magnitude)
            least.value = least.value.intrinsic("umin", magnitude - 1)
        store_parts(first, second, place, 2, target.part, _LARGEST_HIGH)
        return first.bits() | second.bits()

    def has_any(bits: Vector, wanted: int) -> Mask:
        return (bits & wanted).compare("!=", 0)

    for along_terms in branches(has_rows):
        if along_terms:
            for row in loop(rows):
                start, bits = target.at(row) + row % SIDE * target.line, Variable(zero)
                for first, stop, rest in (
                    (0, depth // TERMS, None),
                    (depth // TERMS, count, depth % TERMS),
                ):
                    for step in loop(first, stop):
                        run = source.at(row) + step * TERMS
                        pair = (
                            load_some(run + at, None if rest is None else rest - at)
                            for at in (0, SIDE)
                        )
                        bits.value |= split(start + step * target.step, *pair)
                is_fine = (
                    has_any(bits.value, _FINE_BITS).any() | ~has_any(bits.value, MAGNITUDE).any()
                )
                is_coarse.value = select(is_fine, is_coarse.value, 1)
            continue
        seen = Pointer.on_stack(MOST_COARSE, INT32)
        fill(seen, minimum(rows, MOST_COARSE), zero)
        for line in loop(count * SIDE):
            terms = [line // SIDE * TERMS + line % SIDE + at for at in (0, SIDE)]
            starts = [Variable(term * source.column) for term in terms]
            with only_if(table.address > 0):
                for known, term in zip(starts, terms, strict=True):
                    known.value = table[minimum(term, depth - 1)]
            offset = line // SIDE * target.step + line % SIDE * target.line
            for row in loop(0, rows, SIDE):
                pair = (
                    load_some(source.start + known.value + row, select(term < depth, rows - row, 0))
                    for known, term in zip(starts, terms, strict=True)
                )
                place = seen + row % MOST_COARSE
                place.store(place.load(SIDE) | split(target.at(row) + offset, *pair))
        for row in loop(0, minimum(rows, MOST_COARSE), SIDE):
            lanes = (seen + row).load(SIDE)
            are_coarse = has_any(lanes, MAGNITUDE) & ~has_any(lanes, _FINE_BITS)
            is_coarse.value = select(are_coarse.any(), 1, is_coarse.value)
    found.store(peak.value, least.value)
    with only_if(~select(has_rows, 1, 0).equals(target.is_left)):
        for row in loop(0, rows, SIDE):
            for part in loop(2 * count):
                corner = target.at(row) + (part // 2 * target.step + part % 2 * target.part)
                lines = [corner + at * target.line for at in range(SIDE)]
                for place, column in zip(lines, [*columns_of(lines)], strict=True):
                    place.store(column)
    return is_coarse.value


def split_rows(
    code: Splitter, a: Matrix, rows: Int, depth: Int, room: Pointer, found: Range, table: Any = 0
) -> tuple[Matrix, Int]:
    """Emit the split of a left factor. Return its lines, and whether some row is coarse."""
    pitch = pitch_of(depth)
    target = Words.on_stack(_Target(room, pitch, SIDE, TERMS, SIDE * pitch, WIDTH * pitch, 1))
    is_coarse = call(code.split, a.passed(), rows, depth, target, found.words, table)
    return Matrix(room, pitch), is_coarse


@Routine.plain
def _multiply(
    vectors: Vectors,
    code: Splitter,
    target: Matrix,
    left: Matrix,
    panels: Pointer,
    rows: Int,
    depth: Int,
    columns: Int,
    staged_steps: Int,
    adds: Int,
) -> None:
    """Each panel is a product of its own. A ragged one needs its own call."""
    c, a, words = received(target), received(left), len(Product._fields)
    outputs, items = (
        Words(Pointer.on_stack(2 * count, INT32)) for count in (MOST_ROWS, _PANELS * words)
    )
    for row in loop(rows):
        outputs[row] = row * c.row
    whole = columns - columns % WIDTH
    for first, stop in ((Int.of(0), whole), (whole, columns)):
        for column in loop(first, stop, _PANELS * WIDTH):
            count = minimum((stop - column + (WIDTH - 1)) // WIDTH, _PANELS)
            for number in loop(count):
                start = column + number * WIDTH
                item = Product(
                    0,
                    start * staged_steps,
                    start,
                    (depth + (TERMS - 1)) // TERMS,
                    code.columns.address,
                )
                for index, value in enumerate(item):
                    items[number * words + index] = value
            products: Any = Products(
                code=code.tile,
                items=items.address,  # type: ignore[arg-type]
                length=count,
                rows=code.rows.address,
                outputs=outputs.address,
                block=0,
                pitch=a.row // SIDE,
            )
            addend = c.start.unless(adds.equals(0))
            compute(
                read(Products, Words.on_stack(products).address),
                a.start,
                panels,
                c.start,
                rows,
                columns=stop - column,
                addend=addend,
                code=code.tile,
            )


class SplitFactor:
    """Splits one block of a right factor, and emits products with it, as a `Factor` does."""

    def __init__(
        self, code: Splitter, b: Matrix, depth: Int, columns: Int, room: Pointer, found: Range
    ) -> None:
        self._code, self._panels, self._steps = code, room, (depth + (TERMS - 1)) // TERMS
        step = 4 * _REGISTER
        target = Words.on_stack(
            _Target(room, SIDE, 2 * _REGISTER, step, _REGISTER, self._steps * step, 0)
        )
        given = b.turned().passed()
        self.is_coarse = call(code.split, given, columns, depth, target, found.words, 0)

    def multiply(
        self, c: Matrix, a: Matrix, rows: Int, depth: Int, columns: Int, adds: Index
    ) -> None:
        """`a` is split already. Beyond `depth`, its last step must hold zeros."""
        code, sizes = self._code, (rows, depth, columns, self._steps)
        call(code.multiply, code, c.passed(), a.passed(), self._panels, *sizes, adds)


def is_spoilt(results: Matrix, rows: Int, columns: Int, least: Vector) -> Int:
    """Return 1 if a result is not finite, or if all in some row are under `least`."""
    found = Variable(Int.of(0))
    for row in loop(rows):
        peak = Variable(least.like(0))
        for at, mask in covering(columns, SIDE):
            peak.value = peak.value.peak_with((results.at(row) + at).load(SIDE, mask))
        is_sound = (peak.value >= least).any() & ~(~(peak.value < math.inf)).any()
        found.value = select(is_sound, found.value, 1)
    return found.value


def is_out_of_range(found: Range, results: Matrix, rows: Int, columns: Int) -> Int:
    """Return 1 if a product of values in this range needs plain sums."""
    doubt = Variable(Int.of(0))
    with only_if(found.has_huge | found.has_tiny):
        least = (found.peak() + 1) * LEAST_RESULT
        least = either(found.has_tiny, least, least.like(0))
        doubt.value = select(found.is_finite, is_spoilt(results, rows, columns, least), 1)
    return doubt.value


class _Plain:
    """The plain kernel's Op, which is made only if it is ever needed."""

    def __init__(self, make: Callable[[Problem, Cpu], JobOp], problem: Problem, cpu: Cpu) -> None:
        self._make, self._problem, self._cpu = make, problem, cpu

    @cached_property
    def op(self) -> JobOp:
        return self._make(self._problem, self._cpu)


class SplitProductOp(JobOp):
    """The operands of both jobs are `arrays`, of which the last is a map of marks."""

    def __init__(
        self,
        job: Job,
        arrays: Any,
        plain: Callable[[Problem, Cpu], JobOp],
        problem: Problem,
        cpu: Cpu,
    ) -> None:
        super().__init__(job)
        self._plain, self._count = Deferred(_Plain(plain, problem, cpu)), len(arrays._fields) - 1

    def _operands(self, arguments: Sequence[Any], found: NDArray[Any]) -> tuple[Any, ...]:
        return *arguments, *[None] * (self._count - len(arguments)), found

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]]:
        return self.job, self._operands(arguments, marks.no_marks())

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        if self.job.run(*(operands := self._operands((out, *inputs), marks.no_marks()))):
            self.mend([out, *inputs], operands)

    def mend(self, arguments: list[Any], operands: tuple[Any, ...]) -> None:
        self._plain().op.job.run(*self._operands(arguments, marks.taken(operands[-1])))
