"""Winograd's matrices for F(outputs, taps), generated from interpolation points.

F(4, 3) gives 4 outputs of a 3-tap filter from 6 inputs, with 6 products in place of 12:

    outputs = result @ ((kernel @ taps) * (data @ inputs))

In general a tile takes outputs + taps - 1 products.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Row = tuple[float, ...]
Matrix = tuple[Row, ...]

# The finite points for each number of products; infinity is always the last. Each set gave the
# least `growth` in a search over short binary fractions, which keep `data` and `result` exact.
# A point and its negative share most of their additions.
_POINTS = {
    3: (1, -1),
    4: (0, 1, -1),
    5: (0.375, -0.375, 1.25, -1.25),
    6: (0, 0.75, -0.75, 1.375, -1.375),
    7: (0.25, -0.25, 0.875, -0.875, 1.75, -1.75),
    8: (0, 0.5, -0.5, 1, -1, 2, -2),
    9: (0.25, -0.25, 0.75, -0.75, 1, -1, 2.5, -2.5),
    10: (0, 0.5, -0.5, 0.75, -0.75, 1.25, -1.25, 2.5, -2.5),
    11: (0.25, -0.25, 0.625, -0.625, 0.875, -0.875, 1.25, -1.25, 3, -3),
    12: (0, 0.375, -0.375, 0.75, -0.75, 1, -1, 1.375, -1.375, 2.5, -2.5),
}
MAX_PRODUCTS = max(_POINTS)


class Matrices(NamedTuple):
    """The three transforms of one tile size.

    Attributes:
        growth: How many times a direct sum's rounding error the worst output has, on random data.
        gradient_growth: The same, when the matrices are transposed to give the taps' gradient.
    """

    data: Matrix
    kernel: Matrix
    result: Matrix
    growth: float
    gradient_growth: float


def _polynomial(roots: Iterable[float]) -> list[float]:
    """Return the coefficients, from the constant up."""
    coefficients = [1.0]
    for root in roots:
        pairs = zip([0.0, *coefficients], [*coefficients, 0.0], strict=True)
        coefficients = [shifted - root * kept for shifted, kept in pairs]
    return coefficients


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


@functools.cache
def matrices(outputs: int, taps: int) -> Matrices:
    if outputs == taps == 1:
        return Matrices(((1.0,),), ((1.0,),), ((1.0,),), 1.0, 1.0)
    points = _POINTS[outputs + taps - 1]
    data, kernel, powers = [], [], []
    for point in points:
        others = [other for other in points if other != point]
        scale = math.prod(point - other for other in others)
        data.append((*_polynomial(others), 0.0))
        kernel.append(tuple(point**power / scale for power in range(taps)))
        powers.append(tuple(float(point**power) for power in range(outputs)))
    data.append(tuple(_polynomial(points)))
    kernel.append((0.0,) * (taps - 1) + (1.0,))
    powers.append((0.0,) * (outputs - 1) + (1.0,))
    result = transposed(tuple(powers))
    growth = _growth(data, kernel, result), _growth(data, powers, transposed(tuple(kernel)))
    return Matrices(tuple(data), tuple(kernel), result, *growth)


def _growth(data: Sequence[Row], other: Sequence[Row], result: Matrix) -> float:
    sizes = [
        math.hypot(*left) * math.hypot(*right) for left, right in zip(data, other, strict=True)
    ]
    errors = (math.hypot(*map(operator.mul, row, sizes)) for row in result)
    return max(errors) / math.sqrt(len(other[0]))
