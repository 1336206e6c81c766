"""The ways to combine many values into one, which reductions and pooling share."""

import math
from collections.abc import Callable
from typing import NamedTuple

from opreg_numba._jit.ir import Variable, Vector
from opreg_numba._micro import vector_math


class Total(NamedTuple):
    """A sum, a maximum or the like. `nothing` is its value before the first term."""

    nothing: float
    combined: Callable[[Vector, Vector], Vector]

    def add(self, running: Variable[Vector], term: Vector) -> None:
        running.value = self.combined(running.value, term)

    def of_all_lanes(self, total: Vector) -> Vector:
        """Combine a vector's lanes into one."""
        while half := total.lanes // 2:
            low, high = total.shuffled(range(half)), total.shuffled(range(half, 2 * half))
            total = self.combined(low, high)
        return total


SUM = Total(0, Vector.__add__)
MAX, MIN = Total(-math.inf, vector_math.maximum), Total(math.inf, vector_math.minimum)
# Quicker than MAX, which keeps a NaN.
MAX_OF_NUMBERS = Total(-math.inf, Vector.at_least)
