"""Converts float16 and bfloat16 to and from float32, rounding ties to even.

On a CPU without F16C, LLVM would call a missing library, so integer arithmetic does the work.
"""

from opreg_numba._jit.codegen import features
from opreg_numba._jit.ir.vectors import Vector, either
from opreg_numba._target.types import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT16, Element

_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
# float32's exponent has a bias of 127, and float16's of 15.
_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL_HALF, _PAST_THE_HALVES = 113 << 23, 143 << 23


def has_instruction(element: Element) -> bool:
    return element == FLOAT16 and "f16c" in features()


def widened(halves: Vector, element: Element) -> Vector:
    """Turn lanes of 16 bits, which hold this type, into float32."""
    if has_instruction(element):
        return halves.viewed(FLOAT16).converted(FLOAT32)
    bits = halves.converted(INT32)
    if element == BFLOAT16:
        return (bits << 16).viewed(FLOAT32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = ((normal + (1 << 23)).viewed(FLOAT32) - 2.0**-14).bits()
    larger = either(magnitude < 0x7C00, normal, normal + _REBIAS)
    return (either(magnitude < 0x400, subnormal, larger) | ((bits & 0x8000) << 16)).viewed(FLOAT32)


def _rounded(bits: Vector, dropped: int) -> Vector:
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped


def narrowed(values: Vector, element: Element) -> Vector:
    """Round float32 to this type, in lanes of 16 bits."""
    if has_instruction(element):
        return values.converted(FLOAT16).bits()
    bits = values.bits()
    magnitude = bits & _MAGNITUDE
    is_number = magnitude <= _INFINITY
    if element == BFLOAT16:
        return either(is_number, _rounded(bits, 16), (bits >> 16) | 0x40).converted(UINT16)
    # Adding 0.5 rounds to a multiple of 2**-24, which is the step of the subnormal halves.
    subnormal = (magnitude.viewed(FLOAT32) + 0.5).bits() & 0x7FF
    finite = either(magnitude < _SMALLEST_NORMAL_HALF, subnormal, _rounded(magnitude - _REBIAS, 13))
    too_large = either(is_number, bits.like(0x7C00), bits.like(0x7E00))
    result = either(magnitude < _PAST_THE_HALVES, finite, too_large)
    return (result | ((bits >> 16) & 0x8000)).converted(UINT16)
