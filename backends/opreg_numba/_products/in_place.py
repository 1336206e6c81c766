"""The product of a few rows, which would not repay staging the right factor."""

from opreg_numba._jit.ir import (
    Flag,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    branches,
    joined,
    loop,
    maximum,
    minimum,
    only_if,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._products.matrix import Matrix, covering, deliver, received
from opreg_numba._target.types import Vectors

_SUMS = 8  # at a time, which keeps the multipliers busy
# A block of terms stays in the first cache for the later rows. Long rows are each a stream from
# memory, of which a CPU follows only so many.
_BLOCK_BYTES, _FEWEST_TERMS, _MOST_TERMS = 2**14, 16, 64
_SHUFFLE_BYTES = 16  # within which lanes are cheap to exchange


@Routine.light
def multiply_in_place(
    vectors: Vectors,
    target: Matrix,
    left: Matrix,
    right: Matrix,
    rows: Int,
    depth: Int,
    columns: Int,
    adds: Int,
) -> None:
    """Either `right`'s rows are contiguous, or both factors are along the summed axis."""
    c, a, b = received(target), received(left), received(right, vectors.types.source)
    for is_dots in branches(a.column.equals(1) & b.row.equals(1)):
        if is_dots:
            _dots(vectors, c, a, b, rows, depth, columns, adds > 0)
            continue
        fitting = Int.of(_BLOCK_BYTES // vectors.itemsize) // maximum(b.row, 1)
        block = minimum(maximum(fitting, _FEWEST_TERMS), _MOST_TERMS)
        for term in loop(0, maximum(depth, 1), block):
            factors, terms = (a.part(0, term), b.part(term)), minimum(block, depth - term)
            _weighted_rows(vectors, c, *factors, rows, terms, columns, (adds | term) > 0)


def _dots(
    vectors: Vectors,
    c: Matrix,
    a: Matrix,
    b: Matrix,
    rows: Int,
    depth: Int,
    columns: Int,
    adds: Flag,
) -> None:
    lanes, spare = vectors.lanes, Pointer.on_stack(_SUMS, vectors.element)
    for first in loop(0, columns, _SUMS):
        lines = [b.at(0, minimum(first + at, columns - 1)).pinned() for at in range(_SUMS)]
        for row in loop(rows):
            sums = [Variable(Vector.full(0, vectors)) for _ in lines]
            for term, mask in covering(depth, lanes):
                factor = (a.at(row) + term).load(lanes, mask)
                for total, line in zip(sums, lines, strict=True):
                    total.value = total.value.plus_product(factor, (line + term).load(lanes, mask))
            dots, place = _across_lanes([total.value for total in sums]), c.at(row) + first
            for is_whole in branches((first + _SUMS <= columns) & ~adds):
                (place if is_whole else spare).store(dots)
                if not is_whole:
                    deliver(spare, place, minimum(_SUMS, columns - first), adds, _SUMS)


def _across_lanes(sums: list[Vector]) -> Vector:
    """Return a vector with the total of each of these in one lane."""
    lanes, near = sums[0].lanes, _SHUFFLE_BYTES // sums[0].element.itemsize
    for run in (2**level for level in range(near.bit_length() - 1)):
        lower = [
            first + side + start + at
            for first in range(0, lanes, near)
            for start in range(0, near // 2, run)
            for side in (0, lanes)
            for at in range(run)
        ]
        sums = [
            left.shuffled(lower, right) + left.shuffled([at + near // 2 for at in lower], right)
            for left, right in zip(sums[::2], sums[1::2], strict=True)
        ]
    while (half := sums[0].lanes // 2) >= near:
        sums = [each.shuffled(range(half)) + each.shuffled(range(half, 2 * half)) for each in sums]
    return joined(sums)


def _weighted_rows(
    vectors: Vectors,
    c: Matrix,
    a: Matrix,
    b: Matrix,
    rows: Int,
    depth: Int,
    columns: Int,
    adds: Flag,
) -> None:
    lanes, spare = vectors.lanes, Pointer.on_stack(vectors.lanes, vectors.element)

    def summed(row: Int, first: Int, count: int, mask: Mask | None) -> list[Variable[Vector]]:
        sums = [Variable(Vector.full(0, vectors)) for _ in range(count)]
        for term in loop(depth):
            factor, line = a.at(row, term).broadcast(lanes), (b.at(term) + first).pinned()
            for at, total in enumerate(sums):
                total.value = total.value.plus_product(
                    factor, (line + at * lanes).load(lanes, mask)
                )
        return sums

    done = Int.of(0)
    for count in (_SUMS, _SUMS // 2, 1):
        stop = columns - columns % (count * lanes)
        for first in loop(done, stop, count * lanes):
            for row in loop(rows):
                sums, place = summed(row, first, count, None), c.at(row) + first
                with only_if(adds):
                    for at, total in enumerate(sums):
                        total.value += (place + at * lanes).load(lanes)
                for at, total in enumerate(sums):
                    (place + at * lanes).store(total.value)
        done = stop
    with only_if(done < columns):
        for row in loop(rows):
            spare.store(summed(row, done, 1, Mask.first(columns - done, lanes))[0].value)
            deliver(spare, c.at(row) + done, columns - done, adds, lanes)
