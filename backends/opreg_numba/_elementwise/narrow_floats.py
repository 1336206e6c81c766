"""Converts float16 and bfloat16 to and from float32, rounding ties to even.

On a CPU without F16C, LLVM would call a missing library, so integer arithmetic does the work.
"""

from llvmlite import ir

from opreg_numba._jit.ir import Bits, Vector
from opreg_numba._jit.ir.emitting import builder

_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
# float32's exponent has a bias of 127, and float16's of 15.
_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL_HALF, _PAST_THE_HALVES = 113 << 23, 143 << 23


def widened(halves: Vector, dtype: str, has_f16c: bool) -> Vector:
    """Turn lanes of 16 bits, which hold this dtype, into float32."""
    if dtype == "float16" and has_f16c:
        floats = builder().bitcast(halves.ir, ir.VectorType(ir.HalfType(), halves.lanes))
        return Vector(builder().fpext(floats, ir.VectorType(ir.FloatType(), halves.lanes)))
    bits = Bits.of(halves)
    if dtype == "bfloat16":
        return (bits << 16).as_floats()
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = Bits.of((normal + (1 << 23)).as_floats() - 2.0**-14)
    result = subnormal.where(magnitude < 0x400, normal.where(magnitude < 0x7C00, normal + _REBIAS))
    return (result | ((bits & 0x8000) << 16)).as_floats()


def _rounded(bits: Bits, dropped: int) -> Bits:
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped


def narrowed(values: Vector, dtype: str, has_f16c: bool) -> Vector:
    """Round float32 to this dtype, in lanes of 16 bits."""
    if dtype == "float16" and has_f16c:
        floats = builder().fptrunc(values.ir, ir.VectorType(ir.HalfType(), values.lanes))
        return Vector(builder().bitcast(floats, ir.VectorType(ir.IntType(16), values.lanes)))
    bits = Bits.of(values)
    magnitude = bits & _MAGNITUDE
    is_number = magnitude < _INFINITY + 1
    if dtype == "bfloat16":
        return _rounded(bits, 16).where(is_number, (bits >> 16) | 0x40).as_halves()
    # Adding 0.5 rounds to a multiple of 2**-24, which is the step of the subnormal halves.
    subnormal = Bits.of(magnitude.as_floats() + 0.5) & 0x7FF
    finite = subnormal.where(magnitude < _SMALLEST_NORMAL_HALF, _rounded(magnitude + -_REBIAS, 13))
    too_large = bits.like(0x7C00).where(is_number, bits.like(0x7E00))
    result = finite.where(magnitude < _PAST_THE_HALVES, too_large)
    return (result | ((bits >> 16) & 0x8000)).as_halves()
