"""Run-time integers and flags."""

from typing import Any, Self

from opreg_numba._jit.ir.emitting import WORD, builder, opaque, word_constant


class Address:
    """What all pointers have in common: they can be passed or stored as a word."""

    ir: Any


def as_word(value: "Word") -> Any:
    if isinstance(value, Address):
        return builder().once("ptrtoint", value.ir, WORD)
    return value.ir if isinstance(value, Int) else word_constant(int(value))


class Flag:
    """The outcome of a comparison."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    def __and__(self, other: Self) -> Self:
        return type(self)(builder().and_(self.ir, other.ir))

    def __or__(self, other: Self) -> Self:
        return type(self)(builder().or_(self.ir, other.ir))

    def __invert__(self) -> Self:
        return type(self)(builder().not_(self.ir))

    def __bool__(self) -> bool:
        raise TypeError("a run-time comparison needs only_if, select or either")


class Int:
    """A signed 64-bit integer. Division takes both sides to be positive."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def of(value: "Word") -> "Int":
        return Int(as_word(value))

    def _combined(self, instruction: str, other: "Index", neutral: int | None = None) -> "Int":
        if type(other) is int and other == neutral:
            return self
        return Int(builder().once(instruction, self.ir, as_word(other)))

    def __add__(self, other: "Index") -> "Int":
        return self._combined("add", other, 0)

    def __sub__(self, other: "Index") -> "Int":
        return self._combined("sub", other, 0)

    def __rsub__(self, other: int) -> "Int":
        return Int.of(other) - self

    def __mul__(self, other: "Index") -> "Int":
        return self._combined("mul", other, 1)

    def __floordiv__(self, other: "Index") -> "Int":
        return self._combined("udiv", other, 1)

    def __mod__(self, other: "Index") -> "Int":
        return self._combined("urem", other)

    def __or__(self, other: "Index") -> "Int":
        return Int(builder().or_(self.ir, as_word(other)))

    __radd__ = __add__
    __rmul__ = __mul__

    def _compare(self, relation: str, other: "Word") -> Flag:
        return Flag(builder().icmp_signed(relation, self.ir, as_word(other)))

    def __lt__(self, other: "Index") -> Flag:
        return self._compare("<", other)

    def __le__(self, other: "Index") -> Flag:
        return self._compare("<=", other)

    def __gt__(self, other: "Index") -> Flag:
        return self._compare(">", other)

    def __ge__(self, other: "Index") -> Flag:
        return self._compare(">=", other)

    def bit_count(self) -> "Int":
        return Int(builder().ctpop(self.ir))

    def pinned(self) -> "Int":
        return Int(opaque(self.ir))

    def is_index_of(self, size: "Index") -> Flag:
        """Test 0 <= self < size."""
        return Flag(builder().icmp_unsigned("<", self.ir, as_word(size)))

    def equals(self, other: "Word") -> Flag:
        return self._compare("==", other)

    def __bool__(self) -> bool:
        raise TypeError("a run-time integer needs only_if or select")


Index = Int | int
Word = Int | int | Address


def select(flag: Flag, yes: Index, no: Index) -> Int:
    return Int(builder().select(flag.ir, as_word(yes), as_word(no)))


def minimum(left: Index, right: Index) -> Int:
    return select(Int.of(left) < right, left, right)


def maximum(left: Index, right: Index) -> Int:
    return select(Int.of(left) > right, left, right)
