"""Reads and writes arrays of any number type as vectors of floats."""

from typing import Any

from llvmlite import ir

from opreg_numba._jit.ir.emitting import (
    ELEMENTS,
    LANE,
    WORD,
    builder,
)
from opreg_numba._jit.ir.scalars import (
    Int,
)
from opreg_numba._jit.ir.vectors import Vector, either
from opreg_numba._target.types import (
    FLOAT32,
    FLOAT64,
    Element,
)


def _stored_kind(stored: Element, lanes: int) -> Any:
    is_float = stored in (FLOAT32, FLOAT64)
    return ir.VectorType(ELEMENTS[stored] if is_float else ir.IntType(8 * stored.itemsize), lanes)


def _to_floats(value: Any, stored: Element, element: Element) -> Vector:
    if stored in (FLOAT32, FLOAT64):
        return Vector(value).converted(element)
    convert = builder().uitofp if stored.name.startswith("u") else builder().sitofp
    return Vector(convert(value, _stored_kind(element, value.type.count)))


def _cut(value: Vector, integer: Any) -> Any:
    """Cut toward zero. As on x86, NaN and a number that does not fit give the lowest integer."""
    limit = 2.0 ** (integer.width - 1)
    fitting = either(abs(value) < limit, value, value.like(-limit))
    return builder().fptosi(fitting.ir, ir.VectorType(integer, value.lanes))


def _from_floats(value: Vector, stored: Element) -> Any:
    """Round to another float, or make an integer as a cast in C does on x86."""
    if stored in (FLOAT32, FLOAT64):
        return value.converted(stored).ir
    emit, kind = builder(), _stored_kind(stored, value.lanes)
    if stored.name == "uint64":
        upper = emit.xor(_cut(value - 2.0**63, WORD), kind([2**63] * value.lanes))
        return emit.select((value >= 2.0**63).ir, upper, _cut(value, WORD))
    return emit.trunc(_cut(value, WORD if stored.name in ("int64", "uint32") else LANE), kind)


def load_as_floats(address: Int, stored: Element, element: Element, lanes: int) -> Vector:
    """Read numbers of any integer or floating type, and convert them to `element`."""
    pointer = builder().inttoptr(address.ir, _stored_kind(stored, lanes).as_pointer())
    return _to_floats(builder().load(pointer, align=1), stored, element)


def store_from_floats(address: Int, stored: Element, value: Vector) -> None:
    converted = _from_floats(value, stored)
    builder().store(converted, builder().inttoptr(address.ir, converted.type.as_pointer()), align=1)


def as_stored(value: Vector, stored: Element) -> Vector:
    """Return what storing the lanes as another type, and loading them again, would give."""
    return _to_floats(_from_floats(value, stored), stored, value.element)
