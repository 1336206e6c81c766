"""A small language for vector code. Only it and `integers` emit LLVM IR.

Python runs at generation time, so a Python loop unrolls. Arithmetic on `Int`, `Pointer` and
`Vector`, `for i in loop(...)` and `with only_if(...)` are emitted, and run later. The IR uses plain
vector types and no instruction of any one CPU.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from llvmlite import ir

from opreg_numba._target.types import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    UINT8,
    UINT16,
    Element,
    Vectors,
)

_WORD = ir.IntType(64)
_LANE = ir.IntType(32)
_BYTE = ir.IntType(8)
_ELEMENTS = {
    FLOAT32: ir.FloatType(),
    FLOAT64: ir.DoubleType(),
    UINT8: _BYTE,
    UINT16: ir.IntType(16),
    INT8: _BYTE,
    INT16: ir.IntType(16),
    INT32: _LANE,
}

_builder: ContextVar[Any] = ContextVar("builder")


def _emit() -> Any:
    return _builder.get()


def _word(value: "Word") -> Any:
    if isinstance(value, Pointer):
        return _emit().ptrtoint(value.ir, _WORD)
    return value.ir if isinstance(value, Int) else ir.Constant(_WORD, int(value))


def _pinned(value: Any) -> Any:
    """Hide how a value was computed, so that LLVM does not spill a table of values like it."""
    signature = ir.FunctionType(value.type, [value.type])
    return _emit().asm(signature, "", "=r,0", [value], False)


class Flag:
    """The outcome of a comparison."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    def __and__(self, other: "Flag") -> "Flag":
        return Flag(_emit().and_(self.ir, other.ir))

    def __or__(self, other: "Flag") -> "Flag":
        return Flag(_emit().or_(self.ir, other.ir))

    def __invert__(self) -> "Flag":
        return Flag(_emit().not_(self.ir))

    def __bool__(self) -> bool:
        raise TypeError("a run-time flag needs only_if or select")


class Int:
    """A signed 64-bit integer. Division takes both sides to be positive."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def of(value: "Word") -> "Int":
        return Int(_word(value))

    def __add__(self, other: "Index") -> "Int":
        return Int(_emit().add(self.ir, _word(other)))

    def __sub__(self, other: "Index") -> "Int":
        return Int(_emit().sub(self.ir, _word(other)))

    def __rsub__(self, other: int) -> "Int":
        return Int.of(other) - self

    def __mul__(self, other: "Index") -> "Int":
        return Int(_emit().mul(self.ir, _word(other)))

    def __floordiv__(self, other: "Index") -> "Int":
        return Int(_emit().udiv(self.ir, _word(other)))

    def __mod__(self, other: "Index") -> "Int":
        return Int(_emit().urem(self.ir, _word(other)))

    def __or__(self, other: "Index") -> "Int":
        return Int(_emit().or_(self.ir, _word(other)))

    __radd__ = __add__
    __rmul__ = __mul__

    def _compare(self, relation: str, other: "Word") -> Flag:
        return Flag(_emit().icmp_signed(relation, self.ir, _word(other)))

    def __lt__(self, other: "Index") -> Flag:
        return self._compare("<", other)

    def __le__(self, other: "Index") -> Flag:
        return self._compare("<=", other)

    def __gt__(self, other: "Index") -> Flag:
        return self._compare(">", other)

    def __ge__(self, other: "Index") -> Flag:
        return self._compare(">=", other)

    def pinned(self) -> "Int":
        return Int(_pinned(self.ir))

    def is_index_of(self, size: "Index") -> Flag:
        """Test 0 <= self < size."""
        return Flag(_emit().icmp_unsigned("<", self.ir, _word(size)))

    def equals(self, other: "Word") -> Flag:
        return self._compare("==", other)

    def __bool__(self) -> bool:
        raise TypeError("a run-time integer needs only_if or select")


def _in_each_lane(value: Int, lanes: int) -> Any:
    emit, kind = _emit(), ir.VectorType(_LANE, lanes)
    first = emit.insert_element(kind(None), emit.trunc(value.ir, _LANE), _LANE(0))
    return emit.shuffle_vector(first, first, kind(None))


class Mask:
    """The outcome of a comparison in each lane of a vector."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def first(count: Int, lanes: int) -> "Mask":
        """Return the mask of the first `count` lanes."""
        bounds = _in_each_lane(count, lanes)
        return Mask(_emit().icmp_signed("<", bounds.type(list(range(lanes))), bounds))

    @staticmethod
    def inside(start: Int, size: Int, lanes: int) -> "Mask":
        """Return the mask of the lanes for which 0 <= start + lane < size, in 32 bits."""
        starts = _in_each_lane(start, lanes)
        indices = _emit().add(starts, starts.type(list(range(lanes))))
        return Mask(_emit().icmp_unsigned("<", indices, _in_each_lane(size, lanes)))

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(_emit().and_(self.ir, other.ir))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(_emit().or_(self.ir, other.ir))

    def __invert__(self) -> "Mask":
        return Mask(_emit().not_(self.ir))

    def any(self) -> Flag:
        bits = ir.IntType(self.ir.type.count)
        return Flag(_emit().icmp_unsigned("!=", _emit().bitcast(self.ir, bits), bits(0)))

    def __bool__(self) -> bool:
        raise TypeError("a run-time mask needs `either`")


class Vector:
    """Floating-point lanes. In arithmetic, a Python number stands for that value in each lane."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def full(value: float, vectors: Vectors) -> "Vector":
        kind = ir.VectorType(_ELEMENTS[vectors.element], vectors.lanes)
        number = int(value) if isinstance(kind.element, ir.IntType) else float(value)
        return Vector(ir.Constant(kind, [number] * vectors.lanes))

    @property
    def lanes(self) -> int:
        return int(self.ir.type.count)

    @property
    def element(self) -> Element:
        return next(each for each, kind in _ELEMENTS.items() if kind == self.ir.type.element)

    def like(self, value: "Vector | float") -> "Vector":
        if isinstance(value, Vector):
            return value
        return Vector(ir.Constant(self.ir.type, [float(value)] * self.lanes))

    def holding(self, count: Int) -> "Vector":
        """Return a vector of this one's type, with a run-time integer in each lane."""
        emit, kind = _emit(), self.ir.type
        number = emit.insert_element(kind(None), emit.sitofp(count.ir, kind.element), _LANE(0))
        return Vector(number).shuffled([0] * self.lanes)

    def whole_number(self, lane: int) -> Int:
        """Return the value of one lane, which must be a whole number."""
        return Int(_emit().fptosi(_emit().extract_element(self.ir, _LANE(lane)), _WORD))

    def lane_numbers(self) -> "Vector":
        """Return a vector of this one's type that holds 0, 1, 2 and so on."""
        return Vector(self.ir.type([float(lane) for lane in range(self.lanes)]))

    def converted(self, element: Element) -> "Vector":
        """Widen or round each lane to another floating type."""
        if element == self.element:
            return self
        resize = _emit().fpext if element.itemsize > self.element.itemsize else _emit().fptrunc
        return Vector(resize(self.ir, ir.VectorType(_ELEMENTS[element], self.lanes)))

    def __add__(self, other: "Lanes") -> "Vector":
        return Vector(_emit().fadd(self.ir, self.like(other).ir))

    def __sub__(self, other: "Lanes") -> "Vector":
        return Vector(_emit().fsub(self.ir, self.like(other).ir))

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __mul__(self, other: "Lanes") -> "Vector":
        return Vector(_emit().fmul(self.ir, self.like(other).ir))

    def __truediv__(self, other: "Lanes") -> "Vector":
        return Vector(_emit().fdiv(self.ir, self.like(other).ir))

    def __rtruediv__(self, other: float) -> "Vector":
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Vector":
        return Vector(_emit().fneg(self.ir))

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs")

    def compare(self, relation: str, other: "Lanes") -> Mask:
        """Test "<", "==" or the like in each lane. It is false for a NaN."""
        return Mask(_emit().fcmp_ordered(relation, self.ir, self.like(other).ir))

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
        shifted = _emit().shl(_emit().bitcast(self.ir, kind), kind([bits] * self.lanes))
        return Vector(_emit().bitcast(shifted, self.ir.type))

    def peak_with(self, other: "Vector") -> "Vector":
        """Return the larger of a magnitude and the other's. A NaN counts as larger than any."""
        emit, kind = _emit(), ir.VectorType(ir.IntType(8 * self.element.itemsize), self.lanes)
        mine, theirs = emit.bitcast(self.ir, kind), emit.bitcast(abs(other).ir, kind)
        larger = emit.select(emit.icmp_signed(">", mine, theirs), mine, theirs)
        return Vector(emit.bitcast(larger, self.ir.type))

    def split(self, fraction_bits: int) -> tuple["Vector", "Vector"]:
        """Return the biased exponent of each positive normal lane, and its digits, from 1 to 2."""
        emit, kind = _emit(), ir.VectorType(ir.IntType(8 * self.element.itemsize), self.lanes)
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
        return Mask(_emit().fcmp_unordered("uno", self.ir, self.ir))

    def has_nan(self) -> Flag:
        return self.is_nan().any()

    def shuffled(self, lanes: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Pick lanes, counting on into a second vector."""
        mask = ir.Constant(ir.VectorType(_LANE, len(lanes)), list(lanes))
        return Vector(_emit().shuffle_vector(self.ir, (other or self).ir, mask))

    def intrinsic(self, name: str, *others: "Vector") -> "Vector":
        """Call a function that LLVM has for every CPU, such as "sqrt"."""
        kind = self.ir.type
        symbol = f"llvm.{name}.v{self.lanes}{kind.element.intrinsic_name}"
        return Vector(_call_intrinsic(symbol, kind, [each.ir for each in (self, *others)]))


class Bits:
    """Unsigned 32-bit lanes, for taking floats apart. A Python number fills every lane."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    @staticmethod
    def of(vector: Vector) -> "Bits":
        """Return the bits of float32 lanes, or of 16-bit ones with zeros above them."""
        convert = _emit().bitcast if vector.element == FLOAT32 else _emit().zext
        return Bits(convert(vector.ir, ir.VectorType(_LANE, vector.lanes)))

    def like(self, value: "Bits | int") -> "Bits":
        return (
            value if isinstance(value, Bits) else Bits(self.ir.type([value] * self.ir.type.count))
        )

    def as_floats(self) -> Vector:
        return Vector(_emit().bitcast(self.ir, ir.VectorType(ir.FloatType(), self.ir.type.count)))

    def as_halves(self) -> Vector:
        return Vector(_emit().trunc(self.ir, ir.VectorType(_ELEMENTS[UINT16], self.ir.type.count)))

    def __add__(self, other: "Bits | int") -> "Bits":
        return Bits(_emit().add(self.ir, self.like(other).ir))

    def __and__(self, other: int) -> "Bits":
        return Bits(_emit().and_(self.ir, self.like(other).ir))

    def __or__(self, other: "Bits | int") -> "Bits":
        return Bits(_emit().or_(self.ir, self.like(other).ir))

    def __lshift__(self, count: int) -> "Bits":
        return Bits(_emit().shl(self.ir, self.like(count).ir))

    def __rshift__(self, count: int) -> "Bits":
        return Bits(_emit().lshr(self.ir, self.like(count).ir))

    def __lt__(self, other: int) -> Mask:
        return Mask(_emit().icmp_unsigned("<", self.ir, self.like(other).ir))

    def where(self, mask: Mask, otherwise: "Bits") -> "Bits":
        return Bits(_emit().select(mask.ir, self.ir, otherwise.ir))


class Pointer:
    """The address of numbers of one type. Offsets count elements."""

    def __init__(self, value: Any, element: Any) -> None:
        self.ir, self._element = value, element

    @staticmethod
    def at(address: "Word", element: Element) -> "Pointer":
        kind = _ELEMENTS[element]
        return Pointer(_emit().inttoptr(_word(address), kind.as_pointer()), kind)

    @staticmethod
    def on_stack(count: int, element: Element) -> "Pointer":
        return Pointer(_allocate(_ELEMENTS[element], count), _ELEMENTS[element])

    def __add__(self, offset: "Index") -> "Pointer":
        return Pointer(_emit().gep(self.ir, [_word(offset)]), self._element)

    def like(self, address: "Word") -> "Pointer":
        """Return a pointer to the same type at another address."""
        return Pointer(_emit().inttoptr(_word(address), self.ir.type), self._element)

    def is_present(self) -> Flag:
        """Test that the pointer is not null, which stands for an array that was left out."""
        return ~Int.of(self).equals(0)

    def skip(self, offset: "Index") -> "Pointer":
        """Add an offset to a pointer that may be null, and then stays null."""
        return self + select(self.is_present(), offset, 0)

    def unless(self, flag: Flag) -> "Pointer":
        """Return this pointer, or null if the flag is set."""
        return either(flag, self.like(0), self)

    def _as_vector(self, lanes: int) -> Any:
        return _emit().bitcast(self.ir, ir.VectorType(self._element, lanes).as_pointer())

    def _masked(self, action: str, lanes: int) -> str:
        return f"llvm.masked.{action}.v{lanes}{self._element.intrinsic_name}.p0"

    def load(self, lanes: int, mask: Mask | None = None) -> Vector:
        """Read a vector. The lanes outside a mask touch no memory, and hold 0."""
        if mask is None:
            return Vector(_emit().load(self._as_vector(lanes), align=1))
        kind = ir.VectorType(self._element, lanes)
        arguments = [self._as_vector(lanes), _LANE(1), mask.ir, kind(None)]
        return Vector(_call_intrinsic(self._masked("load", lanes), kind, arguments))

    def byte(self) -> Int:
        """Read one uint8."""
        return Int(_emit().zext(_emit().load(self.ir), _WORD))

    def broadcast(self, lanes: int) -> Vector:
        return self.load(1).shuffled([0] * lanes)

    def store(self, value: Vector, mask: Mask | None = None) -> None:
        if mask is None:
            _emit().store(value.ir, self._as_vector(value.lanes), align=1)
        else:
            arguments = [value.ir, self._as_vector(value.lanes), _LANE(1), mask.ir]
            _call_intrinsic(self._masked("store", value.lanes), ir.VoidType(), arguments)

    def pinned(self) -> "Pointer":
        return Pointer(_pinned(self.ir), self._element)

    def walk(self, step: "Stride") -> Iterator["Pointer"]:
        """Yield this address and those that follow, each by one addition to the last."""
        address = Int.of(self)
        while True:
            yield self.like(address)
            address = (address + step.nbytes).pinned()


class Stride:
    """A step for `Pointer.walk`. Make it outside the loops, so that it is worked out once."""

    def __init__(self, elements: "Index", element: Element) -> None:
        self.nbytes = Int.of(elements * element.itemsize).pinned()


class Words:
    """The address of 64-bit integers."""

    def __init__(self, address: "Word", is_constant: bool = False) -> None:
        self.address, self._is_constant = Int.of(address), is_constant

    @staticmethod
    def on_stack(values: Sequence["Word"]) -> "Words":
        words = Words(Int(_emit().ptrtoint(_allocate(_WORD, len(values)), _WORD)))
        for index, value in enumerate(values):
            words[index] = value
        return words

    @staticmethod
    def reserve(count: Int) -> "Words":
        """Take stack space whose size is known only at run time. Never do so inside a loop."""
        return Words(Int(_emit().ptrtoint(_emit().alloca(_WORD, count.ir), _WORD)))

    def __add__(self, offset: "Index") -> "Words":
        return Words(self.address + offset * 8, self._is_constant)

    def _slot(self, index: "Index") -> Any:
        return _emit().gep(_emit().inttoptr(self.address.ir, _WORD.as_pointer()), [_word(index)])

    def __getitem__(self, index: "Index") -> Int:
        value = _emit().load(self._slot(index), align=8)
        if self._is_constant:
            value.set_metadata("invariant.load", _emit().module.add_metadata([]))
        return Int(value)

    def __setitem__(self, index: "Index", value: "Word") -> None:
        _emit().store(_word(value), self._slot(index), align=8)

    def atomic_load(self, index: "Index") -> Int:
        return Int(_emit().load_atomic(self._slot(index), "seq_cst", 8))

    def atomic_update(self, operation: str, index: "Index", value: "Word") -> Int:
        """Apply "add", "or" or "xchg", and return what was there before."""
        return Int(_emit().atomic_rmw(operation, self._slot(index), _word(value), "seq_cst"))

    def swap_if(self, index: "Index", expected: "Word", value: "Word") -> Flag:
        outcome = _emit().cmpxchg(self._slot(index), _word(expected), _word(value), "seq_cst")
        return Flag(_emit().extract_value(outcome, 1))


Index = Int | int
Lanes = Vector | float
Word = Int | int | Pointer
Held = TypeVar("Held", Int, Vector)
Chosen = TypeVar("Chosen", Vector, Pointer)


class Variable(Generic[Held]):
    """A value that a loop or a branch may change. LLVM keeps it in a register."""

    def __init__(self, initial: Held) -> None:
        self._kind: type[Held] = type(initial)
        self._slot = _allocate(initial.ir.type, 1)
        self.value = initial

    @property
    def value(self) -> Held:
        return self._kind(_emit().load(self._slot))

    @value.setter
    def value(self, new: Held) -> None:
        _emit().store(new.ir, self._slot)


def _allocate(kind: Any, count: int) -> Any:
    emit = _emit()
    entry = ir.IRBuilder()
    entry.position_at_start(emit.function.entry_basic_block)
    slot = entry.alloca(kind, None if count == 1 else count)
    slot.align = 64 if count > 16 else None
    return slot


def _call_intrinsic(symbol: str, result: Any, arguments: list[Any]) -> Any:
    module = _emit().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return _emit().call(
        module.globals.get(symbol) or ir.Function(module, signature, symbol), arguments
    )


def _stored_kind(stored: Element, lanes: int) -> Any:
    is_float = stored in (FLOAT32, FLOAT64)
    return ir.VectorType(_ELEMENTS[stored] if is_float else ir.IntType(8 * stored.itemsize), lanes)


def _to_floats(value: Any, stored: Element, element: Element) -> Vector:
    if stored in (FLOAT32, FLOAT64):
        return Vector(value).converted(element)
    convert = _emit().uitofp if stored.name.startswith("u") else _emit().sitofp
    return Vector(convert(value, _stored_kind(element, value.type.count)))


def _from_floats(value: Vector, stored: Element) -> Any:
    """Round to another float, or cut toward zero and keep the low bits of that integer."""
    if stored in (FLOAT32, FLOAT64):
        return value.converted(stored).ir
    emit, kind = _emit(), _stored_kind(stored, value.lanes)
    if stored.itemsize == 8:
        signed = emit.fptosi(value.ir, kind)
        if not stored.name.startswith("u"):
            return signed
        return emit.select((value > 0).ir, emit.fptoui(value.ir, kind), signed)
    if value.element == FLOAT32:
        return emit.trunc(emit.fptosi(value.ir, ir.VectorType(_LANE, value.lanes)), kind)
    # Few CPUs convert vectors to 64-bit integers. This sum has the integer in its low bits.
    shifted = value.intrinsic("trunc") + 1.5 * 2**52
    return emit.trunc(emit.bitcast(shifted.ir, ir.VectorType(_WORD, value.lanes)), kind)


def load_as_floats(address: Int, stored: Element, element: Element, lanes: int) -> Vector:
    """Read numbers of any integer or floating type, and convert them to `element`."""
    pointer = _emit().inttoptr(address.ir, _stored_kind(stored, lanes).as_pointer())
    return _to_floats(_emit().load(pointer, align=1), stored, element)


def store_from_floats(address: Int, stored: Element, value: Vector) -> None:
    converted = _from_floats(value, stored)
    _emit().store(converted, _emit().inttoptr(address.ir, converted.type.as_pointer()), align=1)


def as_stored(value: Vector, stored: Element) -> Vector:
    """Return what storing the lanes as another type, and loading them again, would give."""
    return _to_floats(_from_floats(value, stored), stored, value.element)


def select(flag: Flag, yes: Index, no: Index) -> Int:
    return Int(_emit().select(flag.ir, _word(yes), _word(no)))


def either(flag: Flag | Mask, yes: Chosen, no: Chosen) -> Chosen:
    value = _emit().select(flag.ir, yes.ir, no.ir)
    return Vector(value) if isinstance(yes, Vector) else Pointer(value, yes._element)


def minimum(left: Index, right: Index) -> Int:
    return select(Int.of(left) < right, left, right)


def maximum(left: Index, right: Index) -> Int:
    return select(Int.of(left) > right, left, right)


def prefetch(address: Word) -> None:
    """Ask for a line to be brought into the second-level cache. No address can fault."""
    line = _emit().inttoptr(_word(address), _BYTE.as_pointer())
    _call_intrinsic("llvm.prefetch.p0", ir.VoidType(), [line, _LANE(0), _LANE(2), _LANE(1)])


def call(routine: Int, *arguments: Any) -> Int:
    """Call the routine at an address. Records and tables are passed by their address."""
    words = [_word(getattr(argument, "address", argument)) for argument in arguments]
    signature = ir.FunctionType(_WORD, [_WORD] * len(words))
    return Int(_emit().call(_emit().inttoptr(routine.ir, signature.as_pointer()), words))


@contextmanager
def only_if(flag: Flag) -> Iterator[None]:
    with _emit().if_then(flag.ir):
        yield


def branches(flag: Flag) -> Iterator[bool]:
    """Yield True while emitting the code for a set flag, then False for a clear one."""
    with _emit().if_else(flag.ir) as (yes, no):
        with yes:
            yield True
        with no:
            yield False


def loop(first: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Int]:
    """Emit a loop like `range`, with a positive step. The Python body runs once."""
    if stop is None:
        first, stop = 0, first
    emit = _emit()
    before, body, after = emit.block, emit.append_basic_block(), emit.append_basic_block()
    emit.cbranch((Int.of(first) < stop).ir, body, after)
    emit.position_at_end(body)
    index = emit.phi(_WORD)
    index.add_incoming(_word(first), before)
    yield Int(index)
    following = Int(index) + step
    index.add_incoming(following.ir, emit.block)
    _keep_rolled(emit.cbranch((following < stop).ir, body, after))
    emit.position_at_end(after)


def repeat() -> Iterator[Variable[Int]]:
    """Emit a loop that runs again for as long as its body sets the variable to a nonzero value."""
    emit = _emit()
    body, after = emit.append_basic_block(), emit.append_basic_block()
    emit.branch(body)
    emit.position_at_end(body)
    again = Variable(Int.of(0))
    yield again
    _keep_rolled(emit.cbranch(again.value.equals(0).ir, after, body))
    emit.position_at_end(after)


def _keep_rolled(back_edge: Any) -> None:
    """Stop LLVM from unrolling or vectorising a loop: the generators have done both."""
    module = _emit().module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", _LANE(1)]),
    ]
    identity = ir.values.MDValue(module, (), name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    back_edge.set_metadata("llvm.loop", identity)


@contextmanager
def function(symbol: str, arity: int) -> Iterator[tuple[Any, list[Int], Variable[Int]]]:
    """Start a module of one function of words. Yield it, the arguments and the result."""
    module = ir.Module(symbol)
    defined = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * arity), symbol)
    defined.attributes.add("nounwind")
    # Our rows are too short for a call to memset or memcpy to pay.
    set.add(defined.attributes, '"no-builtins"')
    entry, body = defined.append_basic_block(), defined.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    token = _builder.set(ir.IRBuilder(body))
    try:
        result = Variable(Int.of(0))
        yield module, [Int(argument) for argument in defined.args], result
        _emit().ret(result.value.ir)
    finally:
        _builder.reset(token)
