"""`Size`, an integer that remembers how it follows from a call's sizes, and its `Formulas`.

Arithmetic on a size adds a step to a tape. A comparison gives a plain bool, and adds a check that
the answer is the same. Any other use, such as `range(size)`, fixes it: that adds a check that the
value is the same. So wherever all the checks pass, the code would have taken the same path.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from opreg._errors import PluginError
from opreg._sizes import polynomials
from opreg._sizes.polynomials import Polynomial
from opreg._sizes.tape import FUNCTIONS, LIMIT, Code, Tape

_REALS: Any = (int, float, np.integer, np.floating)
_LEAST_OPEN = 2  # a size of 0 or 1 changes too much, as by broadcasting, to share a plan
_LARGEST_OPEN, _LARGEST_WORD = 2**48, 2**63 - 1
_NEUTRAL = {Code.ADD: 0, Code.SUBTRACT: 0, Code.MULTIPLY: 1, Code.DIVIDE: 1}
_text_fixes = ContextVar("opreg_text_fixes", default=False)


class Fixing(BaseException):
    """Stops code that is about to fix a size, where `Formulas.may_fix` forbids that."""


def _arithmetic(code: Code, function: Callable[..., Any], is_reflected: bool = False) -> Any:
    neutral = None if is_reflected else _NEUTRAL.get(code)

    def method(self: "Size", other: Any) -> Any:
        if type(other) is not Size and type(other) is not int:
            if not isinstance(other, bool | np.integer):
                return function(other, int(self)) if is_reflected else function(int(self), other)
            other = int(other)
        if type(other) is int and other == neutral and self.is_open:
            return self
        if is_reflected:
            return self.formulas.combine(code, other, self)
        return self.formulas.combine(code, self, other)

    return method


def _of_the_value(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: "Size", *others: Any) -> Any:
        return function(*others, int(self)) if is_reflected else function(int(self), *others)

    return method


def _ordering(is_below: bool, is_strict: bool) -> Any:
    """Make a comparison. `is_below` says whether the size is the side that should be smaller."""
    rounded = math.ceil if is_below == is_strict else math.floor

    def method(self: "Size", other: Any) -> Any:
        if type(other) not in (int, Size):
            if not isinstance(other, _REALS):
                return NotImplemented
            if not abs(other) < LIMIT:
                return bool(other > 0 if is_below else other < 0)
            other = rounded(other)
        smaller, larger = (self, other) if is_below else (other, self)
        if is_strict:
            return self.formulas.is_less(smaller, larger)
        return not self.formulas.is_less(larger, smaller)

    return method


class Size:
    """An integer that may be another in a later call. See `opreg.sizes`.

    To write it as text fixes it inside `create_op`, where that may be source code, but not
    elsewhere, where it is for a message.
    """

    __slots__ = ("formulas", "is_known", "key", "polynomial", "slot", "sources", "value")
    __array_ufunc__ = None  # so that NumPy leaves arithmetic to this class

    def __init__(
        self, formulas: "Formulas", slot: int, value: int, sources: int, polynomial: Polynomial
    ) -> None:
        self.formulas, self.slot, self.value = formulas, slot, value
        self.sources, self.polynomial = sources, polynomial  # `sources` has a bit for each input
        self.is_known, self.key = False, (slot,)

    @property
    def is_open(self) -> bool:
        """Whether the checks so far leave it room to change."""
        return not self.is_known and bool(self.sources & self.formulas.open_inputs)

    def __index__(self) -> int:
        if self.is_open:
            self.formulas.fix(self)
        return self.value

    __int__ = __index__
    __add__ = __radd__ = _arithmetic(Code.ADD, operator.add)
    __mul__ = __rmul__ = _arithmetic(Code.MULTIPLY, operator.mul)
    __sub__ = _arithmetic(Code.SUBTRACT, operator.sub)
    __rsub__ = _arithmetic(Code.SUBTRACT, operator.sub, True)
    __floordiv__ = _arithmetic(Code.DIVIDE, operator.floordiv)
    __rfloordiv__ = _arithmetic(Code.DIVIDE, operator.floordiv, True)
    __mod__ = _arithmetic(Code.REMAINDER, operator.mod)
    __rmod__ = _arithmetic(Code.REMAINDER, operator.mod, True)
    __lt__, __le__ = _ordering(True, True), _ordering(True, False)
    __gt__, __ge__ = _ordering(False, True), _ordering(False, False)
    __truediv__ = _of_the_value(operator.truediv)
    __rtruediv__ = _of_the_value(operator.truediv, True)
    __pow__, __rpow__ = _of_the_value(pow), _of_the_value(pow, True)
    __lshift__, __rlshift__ = _of_the_value(operator.lshift), _of_the_value(operator.lshift, True)
    __rshift__, __rrshift__ = _of_the_value(operator.rshift), _of_the_value(operator.rshift, True)
    __and__ = __rand__ = _of_the_value(operator.and_)
    __or__ = __ror__ = _of_the_value(operator.or_)
    __xor__ = __rxor__ = _of_the_value(operator.xor)
    __hash__, __float__, __round__ = _of_the_value(hash), _of_the_value(float), _of_the_value(round)
    bit_length = _of_the_value(int.bit_length)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return not self.formulas.is_equal(self, 0)

    def __eq__(self, other: object) -> Any:
        if type(other) is int or type(other) is Size:
            return self.formulas.is_equal(self, other)
        if isinstance(other, _REALS):
            return bool(self <= other <= self)
        return NotImplemented

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __format__(self, spec: str) -> str:
        return format(int(self) if _text_fixes.get() else self.value, spec)

    def __repr__(self) -> str:
        return format(self)


@contextmanager
def text_fixing(fixes: bool) -> Iterator[None]:
    token = _text_fixes.set(fixes)
    try:
        yield
    finally:
        _text_fixes.reset(token)


def settled(number: Any) -> Any:
    """Return a size as a plain int if it can no longer change, and anything else as it is."""
    return number.value if type(number) is Size and not number.is_open else number


def present(number: Any) -> int:
    """Return a size's value in the call at hand, and check nothing. No result may depend on it."""
    value: int = number.value if type(number) is Size else number
    return value


def _polynomial(number: Any) -> Polynomial:
    return number.polynomial if type(number) is Size else {(): number} if number else {}


class Formulas:
    """The open sizes of one plan, while it is made. They write its `tape`.

    Attributes:
        inputs: The value of each input in the call at hand.
        open_inputs: Has a bit for each input that no check has fixed.
        has_fixed: Whether a size has been fixed by its use.
        may_fix: If False, what would fix a size raises `Fixing` instead.
    """

    def __init__(self) -> None:
        self.tape, self.open_inputs, self.may_fix = Tape(), 0, True
        self.inputs: list[int] = []
        self.has_fixed = False
        self._input_slots: set[int] = set()
        self._is_closed = False
        self._constants: dict[int, int] = {}
        self._floors: dict[int, int] = {}  # of the unknowns that are never negative, by slot
        self._by_polynomial: dict[Hashable, Size] = {}
        self._outcomes: dict[Hashable, Any] = {}

    def take(self, value: int, like: Any = None) -> Any:
        """Add an input, and return a size for it. A value of -1, 0 or 1 stays as it is.

        If it equals `like`, a number or a size, it is that from now on.
        """
        number = len(self.inputs)
        self.inputs.append(value)
        self.open_inputs |= 1 << number
        slot = self._append(Code.INPUT, number, 0)
        size = self._new(slot, value, 1 << number, None)
        self._input_slots.add(slot)
        if like is None or present(like) != value:
            like = size if _LEAST_OPEN <= abs(value) < _LARGEST_OPEN else value
        if like is size and value < 0:  # such as the stride of a mirrored image
            self._check(Code.IS_AT_MOST, size, -_LEAST_OPEN)
            self._check(Code.IS_LESS, -_LARGEST_OPEN, size)
        elif like is size:
            self._check(Code.IS_AT_MOST, _LEAST_OPEN, size)
            self._check(Code.IS_LESS, size, _LARGEST_OPEN)
            self._floors[slot] = _LEAST_OPEN
        else:
            self._check(Code.IS_EQUAL, size, like)
            self.open_inputs &= ~size.sources
        return like

    def close(self) -> None:
        """End the tape. From now on, a size that is still open refuses to be used."""
        self._is_closed = True
        self._by_polynomial.clear()
        self._outcomes.clear()

    def guess(self, inputs: Sequence[int]) -> Callable[[Size], int]:
        """Return what each size would be if the open inputs were these, and nothing was checked."""
        pairs = enumerate(zip(inputs, self.inputs, strict=True))
        values = self.tape.guess(
            [new if self.open_inputs >> n & 1 else old for n, (new, old) in pairs]
        )
        return lambda size: values[size.slot] if size.is_open else size.value

    def slot(self, number: Any) -> int:
        """Return where the tape leaves a size, or a plain number."""
        if type(number) is Size:
            return number.slot
        if number not in self._constants:
            self._constants[number] = len(self.tape.start)
            self.tape.start.append(max(-_LARGEST_WORD - 1, min(number, _LARGEST_WORD)))
        return self._constants[number]

    def _append(self, code: Code, left: int, right: int) -> int:
        if self._is_closed:
            raise PluginError(
                "a size was used after its plan was made; keep sizes in an Op's attributes, "
                "which get each call's own"
            )
        slot = len(self.tape.start)
        self.tape.steps.extend((code, slot, left, right))
        if code < Code.IS_LESS:
            self.tape.start.append(0)
        return slot

    def _check(self, code: Code, left: Any, right: Any) -> None:
        self._append(code, self.slot(left), self.slot(right))

    def _new(self, slot: int, value: int, sources: int, polynomial: Polynomial | None) -> Size:
        size = Size(self, slot, value, sources, polynomial or {(slot,): 1})
        self._by_polynomial[frozenset(size.polynomial.items())] = size
        return size

    def _least(self, left: Any, right: Any = 0) -> float:
        """Return a lower bound on `left - right`."""
        if type(right) is int:
            return polynomials.least(_polynomial(left), self._floors) - right
        gap = polynomials.added(_polynomial(left), right.polynomial, -1)
        return -math.inf if gap is None else polynomials.least(gap, self._floors)

    def _operand(self, number: Any) -> tuple[Any, Any]:
        """Return it as a plain int if it is not open here, and a key for it."""
        if type(number) is not Size:
            return number, number
        if number.formulas is self and not number.is_known and number.sources & self.open_inputs:
            return number, number.key
        return (value := int(number)), value

    def combine(self, code: Code, left: Any, right: Any) -> Any:
        """Return the result of one step of arithmetic."""
        (left, left_key), (right, right_key) = self._operand(left), self._operand(right)
        result = self._outcomes.get(key := (code, left_key, right_key))
        if result is None:
            if type(left) is int and type(right) is int:
                return FUNCTIONS[code](left, right)
            result = self._outcomes[key] = self._combined(code, left, right)
        return result

    def _combined(self, code: Code, left: Any, right: Any) -> Any:
        first, second = present(left), present(right)
        value = FUNCTIONS[code](first, second)
        if not (-LIMIT < value < LIMIT and -LIMIT < first < LIMIT and -LIMIT < second < LIMIT):
            return FUNCTIONS[code](int(left), int(right))
        one, other = _polynomial(left), _polynomial(right)
        polynomial, floor = None, -math.inf
        if code <= Code.SUBTRACT:
            polynomial = polynomials.added(one, other, 1 if code == Code.ADD else -1)
        elif code == Code.MULTIPLY:
            polynomial = polynomials.multiplied(one, other)
        elif code <= Code.REMAINDER:
            is_positive = right > 0 or not right < 0  # a divisor keeps its sign, and so is never 0
            if (polynomial := polynomials.divided(one, other)) is not None and code != Code.DIVIDE:
                polynomial = _polynomial(value)
            if is_positive and (code == Code.REMAINDER or self._least(left) >= 0):
                is_steady = code == Code.DIVIDE and type(right) is int
                floor = self._least(left) // right if is_steady else 0
        else:
            for low, high in ((left, right), (right, left)):
                if self._least(high, low) >= 0:
                    return low if code == Code.SMALLER else high
            floor = FUNCTIONS[code](self._least(left), self._least(right))  # type: ignore[arg-type]
        if polynomial is not None:
            if not any(polynomial):
                return value
            if (same := self._by_polynomial.get(frozenset(polynomial.items()))) is not None:
                return same
        slot = self._append(code, self.slot(left), self.slot(right))
        if polynomial is None and floor >= 0:
            self._floors[slot] = int(floor)
        sources = getattr(left, "sources", 0) | getattr(right, "sources", 0)
        return self._new(slot, value, sources, polynomial)

    def is_less(self, left: Any, right: Any) -> bool:
        (left, left_key), (right, right_key) = self._operand(left), self._operand(right)
        answer = present(left) < present(right)
        if type(left) is int and type(right) is int:
            return answer
        if (key := (Code.IS_LESS, left_key, right_key)) not in self._outcomes:
            low, high = (left, right) if answer else (right, left)
            if self._least(high, low) < answer:
                self._check(Code.IS_LESS if answer else Code.IS_AT_MOST, low, high)
            self._outcomes[key] = answer
        return answer

    def is_equal(self, left: Size, right: Any) -> bool:
        if left is right:
            return True
        (one, left_key), (other, right_key) = self._operand(left), self._operand(right)
        answer = present(one) == present(other)
        if type(one) is int and type(other) is int:
            return answer
        if (key := (Code.IS_EQUAL, left_key, right_key)) not in self._outcomes:
            low, high = (one, other) if present(one) < present(other) else (other, one)
            if answer or self._least(high, low) < 1:
                self._check(Code.IS_EQUAL if answer else Code.IS_UNEQUAL, one, other)
            if answer and (type(one) is int or type(other) is int):
                self._know(other if type(one) is int else one)
            self._outcomes[key] = answer
        return answer

    def narrow(self) -> None:
        """Note that the plan is about to count on one value of something that may change."""
        if not self.may_fix and not self._is_closed:
            raise Fixing
        self.has_fixed = True

    def fix(self, size: Size) -> None:
        """Check that a size keeps its value."""
        self.narrow()
        self._check(Code.IS_EQUAL, size, size.value)
        self._know(size)

    def _know(self, size: Size) -> None:
        size.is_known = True
        unknowns = [product for product in size.polynomial if product]
        if len(unknowns) == len(unknowns[0]) == 1:  # as 4 * n + 1 tells n
            cause = self._by_polynomial[frozenset({(unknowns[0], 1)})]
            cause.is_known = True
            if cause.slot in self._input_slots:
                self.open_inputs &= ~cause.sources


def _extreme(code: Code, numbers: Sequence[Any]) -> Any:
    best, *others = numbers
    for other in others:
        size, number = (best, other) if type(best) is Size else (other, best)
        # A huge number, such as the end of a slice, is compared with no check.
        if type(size) is Size and abs(present(number)) < LIMIT:
            best = size.formulas.combine(
                code, size, number if type(number) is Size else int(number)
            )
        else:
            best = FUNCTIONS[code](best, other)
    return best


def smallest(first: Any, second: Any, *others: Any) -> Any:
    """Do as `min` on whole numbers, but serve all sizes, whichever is the smallest."""
    if type(first) is int is type(second) and not others:
        return first if first < second else second
    return _extreme(Code.SMALLER, (first, second, *others))


def largest(first: Any, second: Any, *others: Any) -> Any:
    """Do as `max` on whole numbers, but serve all sizes, whichever is the largest."""
    if type(first) is int is type(second) and not others:
        return first if first > second else second
    return _extreme(Code.LARGER, (first, second, *others))


def exceeds(number: Any, limit: Any) -> Any:
    """Return 1 if a whole number is above a limit and otherwise 0, in a form that serves both."""
    return smallest(largest(number - limit, 0), 1)
