"""Computes one step on one plane of a box, in tiles of two rows."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise, product
from typing import NamedTuple

from opreg_numba._filter.plan import TILE_VECTORS, Form, Step
from opreg_numba._filter.rows import store_from_floats
from opreg_numba._jit.integers import cast, converted
from opreg_numba._jit.ir import (
    Index,
    Int,
    Pointer,
    Variable,
    Vector,
    branches,
    joined,
    keep_order,
    loop,
    minimum,
    only_if,
    prefetch,
    select,
)
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._target.types import Element, Vectors

_EVEN, _DOWN = (Form.EVEN, Form.EVEN_DOWN), (Form.EVEN_DOWN, Form.ODD_DOWN)
_FOLDED = Form.EVEN, Form.ODD, *_DOWN
_TAPS_TOGETHER = 4  # of a folded pass down the rows, whose weights fill the spare registers
_Row = list[Variable[Vector]]


class Sums(NamedTuple):
    """What a step is compiled for. `target` is the output's type."""

    vectors: Vectors
    target: Element
    form: Form
    unrolled: int
    fuses: bool


class Plane(NamedTuple):
    """Where a step's sums go, and what it prefetches. Pitches count bytes.

    Attributes:
        out: The plane's place in the output. If that is 0, the sums replace their data.
        upcoming: A plane of the next box's data, or 0.
    """

    out: Size
    out_pitch: Size
    upcoming: Size
    upcoming_pitch: Size
    upcoming_itemsize: Size


class _Tile:
    """Two rows of sums in registers. Each sum gets its terms in the operator's order."""

    def __init__(self, variant: Sums, step: Step, weights: Pointer, corner: Pointer, pitch: Int):
        self._variant, self._step, self._lanes = variant, step, variant.vectors.lanes
        self._weights, self._corner, self._pitch = weights, corner, pitch
        # A pass begins with a product, and adding that to -0 keeps even the sign of a zero.
        zero = Vector.full(-0.0 if variant.form in (Form.LINE, *_FOLDED) else 0, variant.vectors)
        self._rows = [[Variable(zero) for _ in range(TILE_VECTORS)] for _ in range(2)]

    def sums(self) -> list[Vector]:
        """Return each row as one long vector, so that narrow integers are packed many at a time."""
        if self._variant.form in _FOLDED:
            self._add_folded()
        elif self._variant.form == Form.DENSE:
            self._add_dense()
        else:
            if self._variant.form == Form.ROW:
                self._add_pairs()
            self._add_listed()
        return [joined([total.value for total in row]) for row in self._rows]

    def _weight(self, index: Index) -> Vector:
        return (self._weights + index).broadcast(self._lanes)

    def _load(self, offset: Index, column: int) -> Vector:
        return (self._corner + offset + column * self._lanes).load(self._lanes)

    def _plus(self, total: Variable[Vector], values: Vector, weight: Vector) -> None:
        if self._variant.fuses:
            total.value = total.value.plus_product(values, weight)
        else:
            total.value += values * weight

    def _add(self, offset: Index, *terms: tuple[_Row, Vector]) -> None:
        """Load a row of vectors once, and add it to each row of sums with that row's weight."""
        for column in range(TILE_VECTORS):
            values = self._load(offset, column)
            for row, weight in terms:
                self._plus(row[column], values, weight)

    def _add_to_both(self, offset: Int, weight: Vector) -> None:
        for below, row in enumerate(self._rows):
            self._add(offset + below * self._pitch, (row, weight))

    def _add_pairs(self) -> None:
        step = self._step
        reach = Int.of(self._lanes) // step.stride
        for pair in loop(step.pairs):
            source, tap = step.sources[pair], step.weights[pair]
            near, far = self._weight(tap), self._weight(tap + reach)
            for below, row in enumerate(self._rows):
                start = source + below * self._pitch
                values = [self._load(start, column) for column in range(len(row) + 1)]
                for total, (own, following) in zip(row, pairwise(values), strict=True):
                    total.value = total.value.plus_product(own, near).plus_product(following, far)

    def _add_listed(self) -> None:
        step, is_sparse = self._step, self._variant.form == Form.SPARSE
        for tap in loop(step.pairs, step.taps):
            weight = self._weight(step.weights[tap])
            is_zero = weight.shuffled([0]).compare("==", 0).any()
            with only_if(~is_zero) if is_sparse else nullcontext():
                self._add_to_both(step.sources[tap], weight)

    def _dense_taps(self, first: Int, stop: Int) -> Iterator[tuple[Int, Int]]:
        """Emit a loop over some rows of taps. Yield each tap's number and its place in a window."""
        for tap in loop(first, stop, self._variant.unrolled):
            source = self._step.sources[tap]
            for later in range(self._variant.unrolled):
                yield tap + later, source + later
                keep_order()

    def _add_dense(self) -> None:
        """What is one row of taps for the upper sums is the row before for the lower ones."""
        step, (upper, lower) = self._step, self._rows
        row_taps = self._variant.unrolled if self._variant.unrolled > 1 else step.row_taps
        for first in loop(0, step.taps, step.plane_taps):
            second_row, stop = first + row_taps, first + step.plane_taps
            for tap, source in self._dense_taps(first, second_row):
                self._add(source, (upper, self._weight(tap)))
            for tap, source in self._dense_taps(second_row, stop):
                self._add(source, (upper, self._weight(tap)), (lower, self._weight(tap - row_taps)))
            for tap, source in self._dense_taps(stop - row_taps, stop):
                self._add(source + self._pitch, (lower, self._weight(tap)))

    def _add_folded(self) -> None:
        step, half, done = self._step, self._step.taps // 2, Int.of(0)
        self._add_to_both(half * step.stride, self._weight(step.weights[0] + half))
        for together in [_TAPS_TOGETHER, 1] if self._variant.form in _DOWN else [1]:
            stop = half // together * together
            for tap in loop(done, stop, together):
                self._add_with_opposites(tap, together)
            done = stop

    def _add_with_opposites(self, first: Int, count: int) -> None:
        """Add neighbouring taps. Down the rows, they and the tile's two rows share their loads."""
        step, pitch = self._step, self._pitch
        weights = [self._weight(step.weights[0] + first + tap) for tap in range(count)]
        near, far = first * step.stride, (step.taps - 1 - first) * step.stride
        fold = Vector.__add__ if self._variant.form in _EVEN else Vector.__sub__
        for column, tap, below in product(range(TILE_VECTORS), range(count), (0, 1)):
            ends = near + (below + tap) * pitch, far + (below - tap) * pitch
            pair = fold(*(self._load(end, column) for end in ends))
            self._plus(self._rows[below][column], pair, weights[tap])


def _corners(step: Step, rows: Int, width: Int, tile_width: int) -> Iterator[tuple[Int, Int]]:
    """Emit the loops over a plane. The rows under a strip's windows stay in the first cache."""
    for strip in loop(0, width, step.strip):
        for row in loop(0, rows, 2):
            for column in loop(strip, minimum(strip + step.strip, width), tile_width):
                yield row, column


@Routine.light
def sum_plane(
    variant: Sums,
    step: Step,
    weights: Pointer,
    buffer: Pointer,
    pitch: Int,
    rows: Int,
    width: Int,
    plane: Plane,
) -> None:
    """In the output, the last tile on each axis overlaps the one before.

    In the buffer it passes the plane's end. There a tile's sums go where its windows begin, which
    no later tile reads.
    """
    tile_width, target = TILE_VECTORS * variant.vectors.lanes, variant.target
    is_direct = plane.out > 0
    last_row, last_column = rows - select(is_direct, 2, 0), width - select(is_direct, tile_width, 0)
    for row, column in _corners(step, rows, width, tile_width):
        y, x = minimum(row, last_row), minimum(column, last_column)
        with only_if(plane.upcoming > 0):
            for below, first in product((0, 1), range(0, tile_width, variant.vectors.line)):
                start = plane.upcoming + (y + below) * plane.upcoming_pitch
                prefetch(start + (x + first) * plane.upcoming_itemsize)
        corner = buffer + (y * pitch + x)
        sums = list(enumerate(_Tile(variant, step, weights, corner, pitch).sums()))
        with only_if(is_direct):
            for below, values in sums:
                start = plane.out + (y + below) * plane.out_pitch
                store_from_floats(start + x * target.itemsize, target, values)
        with only_if(~is_direct):
            for is_cut in branches(step.is_cut > 0):
                for below, values in sums:
                    if is_cut:
                        values = converted(cast(values, target), target, values.element)
                    (corner + below * pitch).store(values)
