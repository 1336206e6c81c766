"""NumPy's functions for the lanes of a vector, built from polynomials.

This module is the `xp` on which the formula of an activation runs, so one formula serves NumPy
arrays and generated code. Each function is right to a few units in the last place, takes any
value, and keeps a NaN. The polynomials are fitted when code is generated, for float32 or float64.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from opreg_numba._jit.ir import Lanes, Mask, Vector, either
from opreg_numba._target.types import FLOAT32, FLOAT64


class _Format(NamedTuple):
    """A floating-point type, and the degrees of the polynomials that reach its precision.

    Attributes:
        erf_end: From here on, erf rounds to 1.
    """

    fraction_bits: int
    exponent_bias: int
    exp_degree: int
    erf_degree: int
    erf_end: float


_FORMATS = {FLOAT32: _Format(23, 127, 4, 8, 4.0), FLOAT64: _Format(52, 1023, 10, 26, 6.0)}
_LN2 = math.log(2)
# Its product with any exponent is exact, so only the small rest of ln 2 is ever rounded.
_LN2_HEAD, _LN2_REST = 0.693359375, -2.1219444005469057e-4


@functools.cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """Fit a polynomial in x - (low + high) / 2 to a function. The constant term comes first."""
    middle, radius = (low + high) / 2, (high - low) / 2
    points = np.cos(np.pi * (np.arange(8 * degree) + 0.5) / (8 * degree))
    series = Chebyshev.fit(points, [function(middle + radius * x) for x in points], degree, [-1, 1])
    return [float(c) / radius**n for n, c in enumerate(series.convert(kind=Polynomial).coef.real)]


def _polynomial(coefficients: list[float], x: Vector) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = x.like(coefficient).plus_product(total, x)
    return total


def where(condition: Mask, yes: Lanes, no: Lanes) -> Vector:
    like = yes if isinstance(yes, Vector) else no
    assert isinstance(like, Vector)
    return either(condition, like.like(yes), like.like(no))


def clip(x: Vector, low: Lanes | None, high: Lanes | None) -> Vector:
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


def _expm1_over_x(x: float) -> float:
    return math.expm1(x) / x


def _exp_parts(x: Vector, is_precise: bool = True) -> tuple[Vector, Vector, Vector]:
    """Return s, r and q, where exp(x) = s * (1 + r * q), s is a power of two and r is small.

    s is 0 or infinite where it leaves the normal range. Unless `is_precise`, the relative error
    grows with x, to about 2e-7 at x = 80 in float32.
    """
    form = _FORMATS[x.element]
    x = clip(x, -form.exponent_bias * _LN2, (form.exponent_bias + 1) * _LN2)
    # Adding this rounds to a whole number, and leaves the bits of that exponent at the low end.
    shifter = 1.5 * 2.0**form.fraction_bits + form.exponent_bias
    shifted = x.like(shifter).plus_product(x, 1 / _LN2)
    exponent = shifted - shifter
    for part in (_LN2_HEAD, _LN2_REST) if is_precise else (_LN2,):
        x = x.plus_product(exponent, -part)
    quotient = _polynomial(_fit(_expm1_over_x, -_LN2 / 2, _LN2 / 2, form.exp_degree), x)
    return shifted.shifted_left(form.fraction_bits), x, quotient


def _expm1_of_negative(x: Vector) -> Vector:
    scale, rest, quotient = _exp_parts(x, is_precise=False)
    return (scale - 1).plus_product(scale * rest, quotient)


def sigmoid(x: Vector) -> Vector:
    scale, rest, quotient = _exp_parts(-x, is_precise=False)
    return 1 / x.like(1).plus_product(scale, x.like(1).plus_product(rest, quotient))


def tanh(x: Vector) -> Vector:
    below_one = _expm1_of_negative(abs(x) * -2)
    return (below_one / (below_one + 2)).intrinsic("copysign", x)


def _log_erfc_over_x(x: float) -> float:
    return (math.log1p(-math.erf(x)) if x < 0.5 else math.log(math.erfc(x))) / x


def erf(x: Vector) -> Vector:
    """Compute 1 - exp(x * P(x)), where x * P(x) is the logarithm of 1 - erf(x), a gentle curve."""
    form = _FORMATS[x.element]
    size = abs(x).at_most(form.erf_end)
    fitted = _fit(_log_erfc_over_x, 0, form.erf_end, form.erf_degree)
    logarithm = size * _polynomial(fitted, size - form.erf_end / 2)
    return _expm1_of_negative(logarithm).intrinsic("copysign", x)
