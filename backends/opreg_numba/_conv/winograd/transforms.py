"""Applies one small constant matrix along each axis of a tile, a vector of channels at a time."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from opreg_numba._conv.winograd.judging import Evidence, Witness
from opreg_numba._conv.winograd.matrices import Matrix, transposed
from opreg_numba._jit.ir import (
    Index,
    Int,
    Pointer,
    Variable,
    Vector,
    Word,
    Words,
    call,
    loop,
    select,
)
from opreg_numba._jit.records import NO_RECORDS, Code, Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, finish, lanewise_bias
from opreg_numba._target.types import Vectors

_MAX_UNROLLED_VALUES = 16


class Role(Enum):
    """What a transform does beside storing its results."""

    PLAIN = auto()
    MEASURED = auto()  # stores each channel's largest magnitude, as one more value
    WATCHED = auto()  # reports a result that is not finite
    FINAL = auto()  # proves positions, and ends in the epilogue
    FINAL_BY_CLASS = auto()  # the same, where runs of filters stand for different positions


class Parts(NamedTuple):
    """Each vector of the source is put together from `number` places, `lanes` from each."""

    number: int = 1
    lanes: int = 0


_WHOLE = Parts()


class TransformVariant(NamedTuple):
    """One matrix for each axis that is transformed."""

    vectors: Vectors
    matrices: tuple[Matrix, ...]
    role: Role
    parts: Parts


class Place(NamedTuple):
    """One end of a transform: a start, each tile's offset from it, and each value's from that."""

    start: Size
    tiles: Table
    values: Table


class Transform(NamedTuple):
    """`parts` says how far each of a vector's `Parts` lies from the first."""

    code: Code
    source: Place
    target: Place
    activation: Activation = NO_RECORDS
    parts: Table = NO_RECORDS


def apply(
    where: Transform,
    source: Pointer,
    target: Pointer,
    tiles: Index,
    channels: Index,
    bias: Word = 0,
    addend: Word = 0,
    evidence: Words | int = 0,
) -> Int:
    """Emit a call of a compiled transform."""
    return call(where.code, where, source, target, tiles, channels, bias, addend, evidence)


def compiled(
    vectors: Vectors, matrices: Iterable[Matrix], role: Role = Role.PLAIN, parts: Parts = _WHOLE
) -> int:
    kept = tuple(matrix for matrix in matrices if matrix != ((1.0,),)) or (((1.0,),),)
    return _transform.compile(TransformVariant(vectors, kept, role, parts))


@Routine
def _transform(
    variant: TransformVariant,
    where: Transform,
    source: Pointer,
    target: Pointer,
    tiles: Int,
    channels: Int,
    bias: Pointer,
    addend: Pointer,
    evidence: Evidence,
) -> Int:
    """Return 1 if the transform is watched, and has made a value that is not finite."""
    vectors, role, zero = variant.vectors, variant.role, Vector.full(0, variant.vectors)
    is_final = role in (Role.FINAL, Role.FINAL_BY_CLASS)
    # Zero times a value is NaN just when the value is not finite.
    watch = [Variable(zero) for _ in range(2)]
    for tile in loop(tiles):
        reader = source + (where.source.start + where.source.tiles[tile])
        corner = where.target.start + where.target.tiles[tile]
        witness = is_final and Witness(vectors, evidence, tile, role == Role.FINAL_BY_CLASS)
        for channel in loop(0, channels, vectors.lanes):
            reading, writing = (reader + channel).pinned(), (target + (corner + channel)).pinned()
            peak = Variable(zero)
            if witness:
                witness.start_vector()
            load = functools.partial(_load, variant, where, reading, peak)
            for indices, values in _passes(variant, load):
                places = functools.partial(_places, where.target, indices)
                if witness:
                    witness.see(indices, channel, values)
                    sums, biases = (
                        list(map(Variable, values)),
                        lanewise_bias(vectors, bias, channel),
                    )
                    added = addend.skip(corner + channel)
                    finish(vectors, sums, writing, places, where.activation, biases, added)
                    continue
                for place, value in zip(places(writing), values, strict=True):
                    place.store(value)
                    if role == Role.WATCHED:
                        watch.reverse()
                        watch[0].value = watch[0].value.plus_product(value, 0)
            if role == Role.MEASURED:
                last: Int = where.target.values[math.prod(map(len, variant.matrices))]
                (writing + last).store(peak.value)
    return select((watch[0].value + watch[1].value).has_nan(), 1, 0)


def _load(
    variant: TransformVariant,
    where: Transform,
    start: Pointer,
    peak: Variable[Vector],
    index: Index,
) -> Vector:
    offset: Int = where.source.values[index]
    lanes = variant.vectors.lanes
    value = (start + offset).load(lanes)
    for part in range(1, variant.parts.number):
        first = part * variant.parts.lanes
        other = (start + (where.parts[part] - first) + offset).load(lanes)
        value = value.shuffled([*range(first), *range(lanes + first, 2 * lanes)], other)
    if variant.role == Role.MEASURED:
        peak.value = peak.value.peak_with(value)
    return value


def _places(target: Place, indices: Sequence[Index], start: Pointer) -> Iterable[Pointer]:
    return (start + target.values[index] for index in indices)


def _passes(
    variant: TransformVariant, load: Callable[[Index], Vector]
) -> Iterable[tuple[list[Index], list[Vector]]]:
    """Yield the results line by line, with their indices. Between axes, they wait on the stack."""
    element, lanes = variant.vectors.element, variant.vectors.lanes
    sizes = [len(matrix[0]) for matrix in variant.matrices]
    is_small = math.prod(max(len(m), len(m[0])) for m in variant.matrices) <= _MAX_UNROLLED_VALUES

    def each(count: int) -> Iterable[Index]:
        return range(count) if is_small or count == 1 else loop(count)

    for axis, matrix in enumerate(variant.matrices):
        outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
        is_last = axis == len(sizes) - 1
        stack = Pointer.on_stack(outer * len(matrix) * inner * lanes, element)
        for before in each(outer):
            for after in each(inner):
                line = [
                    load((before * sizes[axis] + at) * inner + after) for at in range(sizes[axis])
                ]
                results = _times(matrix, line)
                indices = [(before * len(matrix) + at) * inner + after for at in range(len(matrix))]
                if is_last:
                    yield indices, results
                    continue
                for index, value in zip(indices, results, strict=True):
                    (stack + index * lanes).store(value)
        sizes[axis] = len(matrix)
        load = functools.partial(_from_stack, stack, lanes)


def _from_stack(stack: Pointer, lanes: int, index: Index) -> Vector:
    return (stack + index * lanes).load(lanes)


def _twins(rows: Matrix) -> dict[int, int]:
    """Pair the neighbouring rows that differ only in signs, as a point's and its negative's do."""
    pairs: dict[int, int] = {}
    for index in range(len(rows) - 1):
        this, following = rows[index], rows[index + 1]
        is_twin = list(map(abs, this)) == list(map(abs, following))
        is_mixed = this != following and any(
            a == b != 0 for a, b in zip(this, following, strict=True)
        )
        if is_twin and is_mixed and index - 1 not in pairs:
            pairs[index] = index + 1
    return pairs


def _times(matrix: Matrix, values: list[Vector]) -> list[Vector]:
    """Multiply, sharing the sums and differences that twin rows or twin columns have in common."""
    row_twins, column_twins = _twins(matrix), _twins(transposed(matrix))
    if len(column_twins) > len(row_twins):
        rows, values = [list(row) for row in matrix], list(values)
        for left, right in column_twins.items():
            values[left], values[right] = values[left] + values[right], values[left] - values[right]
            for row in rows:
                row[left], row[right] = (row[left] + row[right]) / 2, (row[left] - row[right]) / 2
        return [_combination(row, values) for row in rows]
    results: list[Vector] = []
    while (index := len(results)) < len(matrix):
        if index not in row_twins:
            results.append(_combination(matrix[index], values))
            continue
        pairs = list(zip(matrix[index], matrix[index + 1], strict=True))
        even = _combination([(a + b) / 2 for a, b in pairs], values)
        odd_weights = [(a - b) / 2 for a, b in pairs]
        scale = [weight for weight in odd_weights if weight][-1]
        odd = _combination([weight / scale for weight in odd_weights], values)
        results += [_plus(even, odd, scale), _plus(even, odd, -scale)]
    return results


def _combination(weights: Sequence[float], values: list[Vector]) -> Vector:
    terms = [(weight, value) for weight, value in zip(weights, values, strict=True) if weight]
    terms.sort(key=lambda term: term[0] != 1)  # starting from a weight of 1 saves a product
    (weight, total), *rest = terms
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        total = _plus(total, value, weight)
    return total


def _plus(total: Vector, value: Vector, weight: float) -> Vector:
    if abs(weight) == 1:
        return total + value if weight > 0 else total - value
    return total.plus_product(value, weight)
