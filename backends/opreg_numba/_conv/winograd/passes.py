"""Multiplies a tile of vectors by one small constant matrix along each of its axes."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from opreg_numba._conv.winograd.matrices import Matrix, transposed
from opreg_numba._jit.ir import Index, Pointer, Vector, loop
from opreg_numba._target.types import Vectors

_MAX_UNROLLED_VALUES = 16


def passes(
    vectors: Vectors, matrices: Sequence[Matrix], load: Callable[[Index], Vector]
) -> Iterable[tuple[list[Index], list[Vector]]]:
    """Yield the results line by line, with their indices. Between axes, they wait on the stack."""
    element, lanes = vectors.element, vectors.lanes
    sizes = [len(matrix[0]) for matrix in matrices]
    is_small = math.prod(max(len(m), len(m[0])) for m in matrices) <= _MAX_UNROLLED_VALUES

    def each(count: int) -> Iterable[Index]:
        return range(count) if is_small or count == 1 else loop(count)

    for axis, matrix in enumerate(matrices):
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
