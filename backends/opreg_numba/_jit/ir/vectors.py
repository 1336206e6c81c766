"""Run-time vectors and masks."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from llvmlite import ir

from opreg_numba._jit.ir.emitting import BYTE, LANE, WORD, builder, call_intrinsic, kind_of
from opreg_numba._jit.ir.scalars import Address, Flag, Int
from opreg_numba._target.types import Element, Vectors


def _in_each_lane(value: Int, lanes: int) -> Any:
    emit, kind = builder(), ir.VectorType(LANE, lanes)
    first = emit.insert_element(kind(None), emit.trunc(value.ir, LANE), LANE(0))
    return emit.shuffle_vector(first, first, kind(None))


class Mask(Flag):
    """The outcome of a comparison in each lane of a vector."""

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

    def packed(self) -> "Vector":
        """Return bytes with a bit for each lane, the first lane in the lowest."""
        return Vector(builder().bitcast(self.ir, ir.VectorType(BYTE, self.ir.type.count // 8)))

    def any(self) -> Flag:
        bits = ir.IntType(self.ir.type.count)
        return Flag(builder().icmp_unsigned("!=", builder().bitcast(self.ir, bits), bits(0)))


class Vector:
    """Lanes of numbers. In arithmetic, a Python number stands for that value in each lane.

    Integer lanes wrap around, and compare as signed. They have the bitwise operators, and no `/`.
    """

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def full(value: float, vectors: Vectors) -> "Vector":
        kind = ir.VectorType(kind_of(vectors.element), vectors.lanes)
        number = int(value) if isinstance(kind.element, ir.IntType) else float(value)
        return Vector(ir.Constant(kind, [number] * vectors.lanes))

    @property
    def lanes(self) -> int:
        return int(self.ir.type.count)

    @property
    def element(self) -> Element:
        """The type of a lane. Any integer counts as signed."""
        bits = int(self.ir.type.element.intrinsic_name[1:])
        return Element(f"{'int' if self._is_integer else 'float'}{bits}", bits // 8)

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

    def converted(self, element: Element) -> "Vector":
        """Widen or round floats to another floating type, or zero-extend or cut integers."""
        own, emit = self.element, builder()
        if element.itemsize == own.itemsize:
            return self
        widen, narrow = (emit.fpext, emit.fptrunc) if own.is_float else (emit.zext, emit.trunc)
        resize = widen if element.itemsize > own.itemsize else narrow
        return Vector(resize(self.ir, ir.VectorType(kind_of(element), self.lanes)))

    def viewed(self, element: Element) -> "Vector":
        """Read the same bits as lanes of another type."""
        lanes = self.lanes * self.element.itemsize // element.itemsize
        return Vector(builder().bitcast(self.ir, ir.VectorType(kind_of(element), lanes)))

    def bits(self) -> "Vector":
        """View each lane as an integer of the same size."""
        size = self.element.itemsize
        return self.viewed(Element(f"int{8 * size}", size))

    def __add__(self, other: "Lanes") -> "Vector":
        return self._combined("add", other)

    def __sub__(self, other: "Lanes") -> "Vector":
        return self._combined("sub", other)

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __mul__(self, other: "Lanes") -> "Vector":
        return self._combined("mul", other)

    def __truediv__(self, other: "Lanes") -> "Vector":
        return self._combined("div", other)

    def __rtruediv__(self, other: float) -> "Vector":
        return self.like(other) / self

    def __and__(self, other: "Lanes") -> "Vector":
        return self._combined("and_", other)

    def __or__(self, other: "Lanes") -> "Vector":
        return self._combined("or_", other)

    def __lshift__(self, count: int) -> "Vector":
        return self._combined("shl", count)

    def __rshift__(self, count: int) -> "Vector":
        """Shift zeros in."""
        return self._combined("lshr", count)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Vector":
        return 0 - self if self._is_integer else Vector(builder().fneg(self.ir))

    def __abs__(self) -> "Vector":
        return either(self < 0, -self, self) if self._is_integer else self.intrinsic("fabs")

    def quotient(self, divisor: "Vector") -> "Vector":
        """Divide signed integers, and cut toward zero."""
        return self._combined("sdiv", divisor)

    def compare(self, relation: str, other: "Lanes") -> Mask:
        """Test "<", "==" or the like in each lane. It is false for a NaN."""
        test = builder().icmp_signed if self._is_integer else builder().fcmp_ordered
        return Mask(test(relation, self.ir, self.like(other).ir))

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

    def peak_with(self, other: "Vector") -> "Vector":
        """Return the larger of a magnitude and the other's. A NaN counts as larger than any."""
        mine, theirs = self.bits(), abs(other).bits()
        return either(mine > theirs, mine, theirs).viewed(self.element)

    def sign(self) -> "Vector":
        """Return -1, 0 or 1 in each lane. NaN stays NaN."""
        return either(self.compare("!=", 0), self.like(1).intrinsic("copysign", self), self)

    def is_nan(self) -> Mask:
        return Mask(builder().fcmp_unordered("uno", self.ir, self.ir))

    def shuffled(self, lanes: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Pick lanes, counting on into a second vector."""
        mask = ir.Constant(ir.VectorType(LANE, len(lanes)), list(lanes))
        return Vector(builder().shuffle_vector(self.ir, (other or self).ir, mask))

    def intrinsic(self, name: str, *others: "Vector") -> "Vector":
        """Call a function that LLVM has for every CPU, such as "sqrt"."""
        kind = self.ir.type
        symbol = f"llvm.{name}.v{self.lanes}{kind.element.intrinsic_name}"
        return Vector(call_intrinsic(symbol, kind, [each.ir for each in (self, *others)]))


Lanes = Vector | float
Chosen = TypeVar("Chosen", bound=Vector | Address)


def either(flag: Flag, yes: Chosen, no: Chosen) -> Chosen:
    chosen = copy.copy(yes)
    chosen.ir = builder().select(flag.ir, yes.ir, no.ir)
    return chosen


def joined(parts: Sequence[Vector]) -> Vector:
    """Put vectors end to end. There must be a power of two of them."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [left.shuffled(range(2 * left.lanes), right) for left, right in pairs]
    return parts[0]


def mixed(vectors: Sequence[Vector], picks: Sequence[tuple[int, int]]) -> Vector:
    """Build a vector from the (vector, lane) that `picks` names for each of its lanes."""
    result, lanes = vectors[0], [lane for _, lane in picks]
    for number, vector in enumerate(vectors):
        for place, (owner, lane) in enumerate(picks):
            if number and owner == number:
                lanes[place] = len(picks) + lane
        if number or len(vectors) == 1:
            result, lanes = result.shuffled(lanes, vector), list(range(len(picks)))
    return result
