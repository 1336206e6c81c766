"""Run-time vectors and masks."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from llvmlite import ir

from opreg_numba._jit.ir.emitting import (
    ELEMENTS,
    LANE,
    WORD,
    builder,
    call_intrinsic,
)
from opreg_numba._jit.ir.scalars import (
    Address,
    Flag,
    Int,
)
from opreg_numba._target.types import (
    FLOAT32,
    UINT16,
    Element,
    Vectors,
)


def _in_each_lane(value: Int, lanes: int) -> Any:
    emit, kind = builder(), ir.VectorType(LANE, lanes)
    first = emit.insert_element(kind(None), emit.trunc(value.ir, LANE), LANE(0))
    return emit.shuffle_vector(first, first, kind(None))


class Mask:
    """The outcome of a comparison in each lane of a vector."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def first(count: Int, lanes: int) -> "Mask":
        """Return the mask of the first `count` lanes."""
        bounds = _in_each_lane(count, lanes)
        return Mask(builder().icmp_signed("<", bounds.type(list(range(lanes))), bounds))

    @staticmethod
    def inside(start: Int, size: Int, lanes: int) -> "Mask":
        """Return the mask of the lanes for which 0 <= start + lane < size, in 32 bits."""
        starts = _in_each_lane(start, lanes)
        indices = builder().add(starts, starts.type(list(range(lanes))))
        return Mask(builder().icmp_unsigned("<", indices, _in_each_lane(size, lanes)))

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(builder().and_(self.ir, other.ir))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(builder().or_(self.ir, other.ir))

    def __invert__(self) -> "Mask":
        return Mask(builder().not_(self.ir))

    def any(self) -> Flag:
        bits = ir.IntType(self.ir.type.count)
        return Flag(builder().icmp_unsigned("!=", builder().bitcast(self.ir, bits), bits(0)))

    def __bool__(self) -> bool:
        raise TypeError("a run-time mask needs `either`")


class Vector:
    """Lanes of numbers. In arithmetic, a Python number stands for that value in each lane.

    Integer lanes can be added, subtracted and multiplied, and they wrap around.
    """

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def full(value: float, vectors: Vectors) -> "Vector":
        kind = ir.VectorType(ELEMENTS[vectors.element], vectors.lanes)
        number = int(value) if isinstance(kind.element, ir.IntType) else float(value)
        return Vector(ir.Constant(kind, [number] * vectors.lanes))

    @property
    def lanes(self) -> int:
        return int(self.ir.type.count)

    @property
    def element(self) -> Element:
        return next(each for each, kind in ELEMENTS.items() if kind == self.ir.type.element)

    @property
    def _is_integer(self) -> bool:
        return isinstance(self.ir.type.element, ir.IntType)

    def like(self, value: "Vector | float") -> "Vector":
        if isinstance(value, Vector):
            return value
        number = int(value) if self._is_integer else float(value)
        return Vector(ir.Constant(self.ir.type, [number] * self.lanes))

    def _combined(self, instruction: str, other: "Lanes") -> "Vector":
        emit = getattr(builder(), instruction if self._is_integer else f"f{instruction}")
        return Vector(emit(self.ir, self.like(other).ir))

    def holding(self, count: Int) -> "Vector":
        """Return a vector of this one's type, with a run-time integer in each lane."""
        emit, kind = builder(), self.ir.type
        number = emit.insert_element(kind(None), emit.sitofp(count.ir, kind.element), LANE(0))
        return Vector(number).shuffled([0] * self.lanes)

    def whole_number(self, lane: int) -> Int:
        """Return the value of one lane, which must be a whole number."""
        return Int(builder().fptosi(builder().extract_element(self.ir, LANE(lane)), WORD))

    def lane_numbers(self) -> "Vector":
        """Return a vector of this one's type that holds 0, 1, 2 and so on."""
        return Vector(self.ir.type([float(lane) for lane in range(self.lanes)]))

    def converted(self, element: Element) -> "Vector":
        """Widen or round each lane to another floating type."""
        if element == self.element:
            return self
        resize = builder().fpext if element.itemsize > self.element.itemsize else builder().fptrunc
        return Vector(resize(self.ir, ir.VectorType(ELEMENTS[element], self.lanes)))

    def __add__(self, other: "Lanes") -> "Vector":
        return self._combined("add", other)

    def __sub__(self, other: "Lanes") -> "Vector":
        return self._combined("sub", other)

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __mul__(self, other: "Lanes") -> "Vector":
        return self._combined("mul", other)

    def __truediv__(self, other: "Lanes") -> "Vector":
        return Vector(builder().fdiv(self.ir, self.like(other).ir))

    def __rtruediv__(self, other: float) -> "Vector":
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Vector":
        return Vector(builder().fneg(self.ir))

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs")

    def compare(self, relation: str, other: "Lanes") -> Mask:
        """Test "<", "==" or the like in each lane. It is false for a NaN."""
        return Mask(builder().fcmp_ordered(relation, self.ir, self.like(other).ir))

    def __lt__(self, other: "Lanes") -> Mask:
        return self.compare("<", other)

    def __le__(self, other: "Lanes") -> Mask:
        return self.compare("<=", other)

    def __gt__(self, other: "Lanes") -> Mask:
        return self.compare(">", other)

    def __ge__(self, other: "Lanes") -> Mask:
        return self.compare(">=", other)

    def plus_product(self, left: "Vector", right: "Lanes") -> "Vector":
        """Return self + left * right, fused where the CPU can."""
        if self._is_integer:
            return self + left * right
        return left.intrinsic("fmuladd", self.like(right), self)

    def at_least(self, low: "Lanes") -> "Vector":
        """Raise each lane to a bound. NaN stays NaN."""
        return either(self.like(low) > self, self.like(low), self)

    def at_most(self, high: "Lanes") -> "Vector":
        """Lower each lane to a bound. NaN stays NaN."""
        return either(self.like(high) < self, self.like(high), self)

    def shifted_left(self, bits: int) -> "Vector":
        """Shift the bits of each lane, as if it held an integer."""
        kind = ir.VectorType(ir.IntType(8 * self.element.itemsize), self.lanes)
        shifted = builder().shl(builder().bitcast(self.ir, kind), kind([bits] * self.lanes))
        return Vector(builder().bitcast(shifted, self.ir.type))

    def peak_with(self, other: "Vector") -> "Vector":
        """Return the larger of a magnitude and the other's. A NaN counts as larger than any."""
        emit, kind = builder(), ir.VectorType(ir.IntType(8 * self.element.itemsize), self.lanes)
        mine, theirs = emit.bitcast(self.ir, kind), emit.bitcast(abs(other).ir, kind)
        larger = emit.select(emit.icmp_signed(">", mine, theirs), mine, theirs)
        return Vector(emit.bitcast(larger, self.ir.type))

    def split(self, fraction_bits: int) -> tuple["Vector", "Vector"]:
        """Return the biased exponent of each positive normal lane, and its digits, from 1 to 2."""
        emit, kind = builder(), ir.VectorType(ir.IntType(8 * self.element.itemsize), self.lanes)
        bits = emit.bitcast(self.ir, kind)
        exponent = emit.lshr(bits, kind([fraction_bits] * self.lanes))
        fraction = emit.and_(bits, kind([2**fraction_bits - 1] * self.lanes))
        digits = emit.or_(fraction, emit.bitcast(self.like(1).ir, kind))
        floats = self.ir.type
        return Vector(emit.sitofp(exponent, floats)), Vector(emit.bitcast(digits, floats))

    def sign(self) -> "Vector":
        """Return -1, 0 or 1 in each lane. NaN stays NaN."""
        return either(self.compare("!=", 0), self.like(1).intrinsic("copysign", self), self)

    def is_nan(self) -> Mask:
        return Mask(builder().fcmp_unordered("uno", self.ir, self.ir))

    def has_nan(self) -> Flag:
        return self.is_nan().any()

    def shuffled(self, lanes: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Pick lanes, counting on into a second vector."""
        mask = ir.Constant(ir.VectorType(LANE, len(lanes)), list(lanes))
        return Vector(builder().shuffle_vector(self.ir, (other or self).ir, mask))

    def intrinsic(self, name: str, *others: "Vector") -> "Vector":
        """Call a function that LLVM has for every CPU, such as "sqrt"."""
        kind = self.ir.type
        symbol = f"llvm.{name}.v{self.lanes}{kind.element.intrinsic_name}"
        return Vector(call_intrinsic(symbol, kind, [each.ir for each in (self, *others)]))


class Bits:
    """Unsigned 32-bit lanes, for taking floats apart. A Python number fills every lane."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def of(vector: Vector) -> "Bits":
        """Return the bits of float32 lanes, or of 16-bit ones with zeros above them."""
        convert = builder().bitcast if vector.element == FLOAT32 else builder().zext
        return Bits(convert(vector.ir, ir.VectorType(LANE, vector.lanes)))

    def like(self, value: "Bits | int") -> "Bits":
        return (
            value if isinstance(value, Bits) else Bits(self.ir.type([value] * self.ir.type.count))
        )

    def as_floats(self) -> Vector:
        return Vector(builder().bitcast(self.ir, ir.VectorType(ir.FloatType(), self.ir.type.count)))

    def as_halves(self) -> Vector:
        return Vector(builder().trunc(self.ir, ir.VectorType(ELEMENTS[UINT16], self.ir.type.count)))

    def __add__(self, other: "Bits | int") -> "Bits":
        return Bits(builder().add(self.ir, self.like(other).ir))

    def __and__(self, other: int) -> "Bits":
        return Bits(builder().and_(self.ir, self.like(other).ir))

    def __or__(self, other: "Bits | int") -> "Bits":
        return Bits(builder().or_(self.ir, self.like(other).ir))

    def __lshift__(self, count: int) -> "Bits":
        return Bits(builder().shl(self.ir, self.like(count).ir))

    def __rshift__(self, count: int) -> "Bits":
        return Bits(builder().lshr(self.ir, self.like(count).ir))

    def __lt__(self, other: int) -> Mask:
        return Mask(builder().icmp_unsigned("<", self.ir, self.like(other).ir))

    def where(self, mask: Mask, otherwise: "Bits") -> "Bits":
        return Bits(builder().select(mask.ir, self.ir, otherwise.ir))


Lanes = Vector | float
Chosen = TypeVar("Chosen", bound=Vector | Address)


def either(flag: Flag | Mask, yes: Chosen, no: Chosen) -> Chosen:
    chosen = copy.copy(yes)
    chosen.ir = builder().select(flag.ir, yes.ir, no.ir)
    return chosen
