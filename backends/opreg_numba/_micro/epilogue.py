"""The activations that ride in a tile's last store."""

import math
from collections.abc import Iterable

from opreg import Problem
from opreg_numba._jit.ir import Int, Variable, Vector, either, only_if
from opreg_numba._target.types import Vectors

_CODES = {None: 0, "relu": 1, "relu6": 2}


def activation_code(problem: Problem) -> int:
    return _CODES[problem.params.get("activation")]


def limits(code: Int, vectors: Vectors) -> tuple[Vector, Vector]:
    """Return the range to which an activation clamps."""
    low, zero, six, high = (Vector.full(value, vectors) for value in (-math.inf, 0, 6, math.inf))
    return either(code > 0, zero, low), either(code.equals(_CODES["relu6"]), six, high)


def activate(code: Int, vectors: Vectors, sums: Iterable[Variable[Vector]]) -> None:
    with only_if(code > 0):
        low, high = limits(code, vectors)
        for total in sums:
            total.value = total.value.clamped(low, high)
