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
from opreg_numba._jit.ir.vectors import Vector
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


def _from_floats(value: Vector, stored: Element) -> Any:
    """Round to another float, or cut toward zero and keep the low bits of that integer."""
    if stored in (FLOAT32, FLOAT64):
        return value.converted(stored).ir
    emit, kind = builder(), _stored_kind(stored, value.lanes)
    if stored.itemsize == 8:
        signed = emit.fptosi(value.ir, kind)
        if not stored.name.startswith("u"):
            return signed
        return emit.select((value > 0).ir, emit.fptoui(value.ir, kind), signed)
    if value.element == FLOAT32:
        return emit.trunc(emit.fptosi(value.ir, ir.VectorType(LANE, value.lanes)), kind)
    # Few CPUs convert vectors to 64-bit integers. This sum has the integer in its low bits.
    shifted = value.intrinsic("trunc") + 1.5 * 2**52
    return emit.trunc(emit.bitcast(shifted.ir, ir.VectorType(WORD, value.lanes)), kind)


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
