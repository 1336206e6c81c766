"""NumPy's functions for the lanes of a vector, built from polynomials.

This module is the `xp` on which the formula of an activation runs, so one formula serves NumPy
arrays and generated code. Each function is right to a few units in the last place, takes any
value, and keeps a NaN. The polynomials are fitted when code is generated, for float32 or float64.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opreg_numba._jit import integers
from opreg_numba._jit.ir import Lanes, Mask, Pointer, Variable, Vector, either, loop, only_if
from opreg_numba._target.types import FLOAT32, FLOAT64


class _Format(NamedTuple):
    """A floating-point type, and the degrees of the polynomials that reach its precision.

    Attributes:
        erf_end: From here on, erf rounds to 1.
        turn_bits: A sine is computed here for up to about 2 ** turn_bits half turns.
    """

    fraction_bits: int
    exponent_bias: int
    exp_degree: int
    erf_degree: int
    erf_end: float
    log_degree: int
    sin_degree: int
    turn_bits: int


_FORMATS = {
    FLOAT32: _Format(23, 127, 4, 8, 4.0, log_degree=3, sin_degree=5, turn_bits=14),
    FLOAT64: _Format(52, 1023, 10, 29, 6.0, log_degree=9, sin_degree=9, turn_bits=24),
}
_PI = Fraction("3.14159265358979323846264338327950288419716939937510")
_LN2 = math.log(2)
# Its product with any exponent is exact, so only the small rest of ln 2 is ever rounded.
_LN2_HEAD, _LN2_REST = 0.693359375, -2.1219444005469057e-4


@functools.cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """Fit a polynomial in x - (low + high) / 2 to a function. The constant term comes first."""
    from numpy.polynomial import Chebyshev, Polynomial

    middle, radius = (low + high) / 2, (high - low) / 2
    points = np.cos(np.pi * (np.arange(8 * degree) + 0.5) / (8 * degree))
    values = np.array([function(middle + radius * x) for x in points])
    series = Chebyshev.fit(points, values, degree, [-1, 1])
    series += Chebyshev.fit(points, values - series(points), degree, [-1, 1])  # the solver's error
    return [float(c) / radius**n for n, c in enumerate(series.convert(kind=Polynomial).coef.real)]


def polynomial(coefficients: list[float], x: Vector) -> Vector:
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


def ones_like(x: Vector) -> Vector:
    return x.like(1)


def divide(left: Vector, right: Vector) -> Vector:
    return left / right


def equal(left: Vector, right: Lanes) -> Mask:
    return left.compare("==", right)


def maximum(left: Vector, right: Vector) -> Vector:
    # With `right` in place of the constant, LLVM would not use the CPU's own maximum.
    return either(right.is_nan(), right.like(math.nan), left.at_least(right))


def minimum(left: Vector, right: Vector) -> Vector:
    return either(right.is_nan(), right.like(math.nan), left.at_most(right))


def _built_in(name: str) -> Callable[[Vector], Vector]:
    return lambda x: x.intrinsic(name)


sqrt, floor, ceil, rint = map(_built_in, ("sqrt", "floor", "ceil", "rint"))


def sign(x: Vector) -> Vector:
    return x.sign() + 0  # the sum makes 0 of -0


def _expm1_over_x(x: float) -> float:
    return math.expm1(x) / x


def _exponent_shifter(form: _Format) -> float:
    """Adding this rounds to a whole number, and leaves that exponent's bits at the low end."""
    return 1.5 * 2.0**form.fraction_bits + form.exponent_bias


def _shifted_left(x: Vector, bits: int) -> Vector:
    return (x.bits() << bits).viewed(x.element)


def _exp_parts(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return s, r and q, where exp(x) = s * (1 + r * q), s is a power of two and r is small.

    This is quicker than `exp`. But s is 0 below the normal range, x must not pass the top of that
    range, and the relative error grows with x, to about 2e-7 at x = 80 in float32.
    """
    form = _FORMATS[x.element]
    x = x.at_least(-form.exponent_bias * _LN2)
    shifter = _exponent_shifter(form)
    shifted = x.like(shifter).plus_product(x, 1 / _LN2)
    x = x.plus_product(shifted - shifter, -_LN2)
    quotient = polynomial(_fit(_expm1_over_x, -_LN2 / 2, _LN2 / 2, form.exp_degree), x)
    return _shifted_left(shifted, form.fraction_bits), x, quotient


def _exp2m1_over_x(x: float) -> float:
    return math.expm1(x * _LN2) / x


def power_of_two_parts(x: Vector, factor: float) -> tuple[Vector, Vector]:
    """Return s and t, where 2 ** (x * factor) = s * t, s is a power of two and t is near 1.

    The exponent must lie between those that make s exactly 0 and Inf: -127 and 128 in float32.
    """
    form = _FORMATS[x.element]
    shifter = _exponent_shifter(form)
    shifted = x.like(shifter).plus_product(x, factor)
    rest = (shifter - shifted).plus_product(x, factor)
    near_one = polynomial([1, *_fit(_exp2m1_over_x, -0.5, 0.5, form.exp_degree)], rest)
    return _shifted_left(shifted, form.fraction_bits), near_one


def _precise_exp_parts(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return a, b and t, where exp(x) = (1 + t) * a * b.

    a and b are powers of two. Each is a normal number, even where their product is not.
    """
    form = _FORMATS[x.element]
    limit = (form.exponent_bias + form.fraction_bits + 2) * _LN2
    x, shifter = clip(x, -limit, limit), _exponent_shifter(form)
    exponent = x.like(shifter).plus_product(x, 1 / _LN2) - shifter
    rest = x.plus_product(exponent, -_LN2_HEAD).plus_product(exponent, -_LN2_REST)
    quotient = polynomial(_fit(_expm1_over_x, -_LN2 / 2, _LN2 / 2, form.exp_degree + 1), rest)
    half = x.like(shifter).plus_product(exponent, 0.5)
    other_half = exponent - (half - shifter) + shifter
    first, second = (_shifted_left(each, form.fraction_bits) for each in (half, other_half))
    return first, second, rest * quotient


def exp(x: Vector) -> Vector:
    first, second, tail = _precise_exp_parts(x)
    return first.plus_product(first, tail) * second


def expm1(x: Vector) -> Vector:
    first, second, tail = _precise_exp_parts(x)
    return (first - 1 / second).plus_product(first, tail) * second


def log(x: Vector) -> Vector:
    """Write x as (1 + f) * 2 ** n, and sum the series of 2 * atanh(s), where s = f / (2 + f)."""
    form = _FORMATS[x.element]
    is_tiny = x < 2.0 ** (1 - form.exponent_bias)
    bits = where(is_tiny, x * 2.0**form.fraction_bits, x).bits()
    exponent = integers.converted(bits >> form.fraction_bits, bits.element, x.element)
    digits = (bits & (2**form.fraction_bits - 1) | x.like(1).bits()).viewed(x.element)  # 1 to 2
    exponent -= where(is_tiny, x.like(form.exponent_bias + form.fraction_bits), form.exponent_bias)
    is_high = digits > math.sqrt(2)
    exponent, f = where(is_high, exponent + 1, exponent), where(is_high, digits * 0.5, digits) - 1
    s = f / (f + 2)
    series = polynomial([2 / (2 * n + 3) for n in range(form.log_degree + 1)], s * s)
    result = f.plus_product(s, (-f).plus_product(s * s, series))
    result = result.plus_product(exponent, _LN2_REST).plus_product(exponent, _LN2_HEAD)
    special = where(x < 0, math.nan, where(x.compare("==", 0), -math.inf, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Vector) -> Vector:
    """Take the logarithm of 1 + x, and put back what rounding that sum lost."""
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + where(lost.is_nan(), 0, lost)


def exp_of_negative(x: Vector) -> Vector:
    """Quicker than `exp`. A result below the normal range is 0."""
    scale, rest, quotient = _exp_parts(x)
    return scale * x.like(1).plus_product(rest, quotient)


def _expm1_of_negative(x: Vector) -> Vector:
    scale, rest, quotient = _exp_parts(x)
    return (scale - 1).plus_product(scale * rest, quotient)


def sigmoid(x: Vector) -> Vector:
    overflow = (_FORMATS[x.element].exponent_bias + 1) * _LN2  # which makes the scale infinite
    scale, rest, quotient = _exp_parts((-x).at_most(overflow))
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
    logarithm = size * polynomial(fitted, size - form.erf_end / 2)
    return _expm1_of_negative(logarithm).intrinsic("copysign", x)


def _lane_by_lane(name: str, *arguments: Vector) -> Vector:
    """Call the C library's function on each lane."""
    lanes = arguments[0].lanes
    slots = [Pointer.on_stack(lanes, each.element) for each in arguments]
    for slot, argument in zip(slots, arguments, strict=True):
        slot.store(argument)
    for lane in loop(lanes):
        first, *others = ((slot + lane).load(1) for slot in slots)
        (slots[0] + lane).store(first.intrinsic(name, *others))
    return slots[0].load(lanes)


def power(base: Vector, exponent: Vector) -> Vector:
    return _lane_by_lane("pow", base, exponent)


def _parts_of_pi(bits: int) -> list[float]:
    """Split pi into four terms. The first three have so few bits that their products are exact."""
    parts: list[float] = []
    rest = _PI
    for _ in range(3):
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        parts.append(float(round(rest / unit) * unit))
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


def _wave(name: str, x: Vector, phase: float) -> Vector:
    """Compute sin(x + phase * pi). The C library's function `name` takes the large arguments."""
    form = _FORMATS[x.element]
    shifter = 1.5 * 2.0**form.fraction_bits
    shifted = x.like(phase).plus_product(x, 1 / math.pi) + shifter
    half_turns, rest = shifted - shifter - phase, x
    for part in _parts_of_pi(form.fraction_bits - form.turn_bits):
        rest = rest.plus_product(half_turns, -part)
    taylor = [(-1) ** (n + 1) / math.factorial(2 * n + 3) for n in range(form.sin_degree + 1)]
    sine = rest * x.like(1).plus_product(rest * rest, polynomial(taylor, rest * rest))
    # The lowest bit says that the number of half turns is odd. Move it to the place of the sign.
    sign = x.like(1).intrinsic("copysign", _shifted_left(shifted, 8 * x.element.itemsize - 1))
    result, is_large = Variable(sine * sign), abs(x) > 3 * 2.0**form.turn_bits
    with only_if(is_large.any()):
        result.value = where(is_large, _lane_by_lane(name, x), result.value)
    return result.value


def sin(x: Vector) -> Vector:
    return where(equal(x, 0), x, _wave("sin", x, 0))  # a zero keeps its sign


def cos(x: Vector) -> Vector:
    return _wave("cos", x, 0.5)
