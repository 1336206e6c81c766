"""NumPy's functions for vectors of integers: the `xp` of a program on int64."""

from opreg_numba._jit.ir import Vector, either
from opreg_numba._micro.vector_math import equal, ones_like, where

__all__ = ["equal", "floor_divide", "maximum", "minimum", "ones_like", "sign", "where"]

maximum, minimum = Vector.at_least, Vector.at_most


def sign(x: Vector) -> Vector:
    return x.at_least(-1).at_most(1)


def floor_divide(a: Vector, b: Vector) -> Vector:
    """A CPU traps on a divisor of 0, and on -1 with the lowest number, so those are set apart."""
    divisor = either(abs(b.at_least(-2)) > 1, b, b.like(1))
    cut = a.quotient(divisor)
    is_rounded_up = sign(a - cut * divisor) * sign(divisor) < 0
    return either(divisor.compare("==", 1), a * b, either(is_rounded_up, cut - 1, cut))
