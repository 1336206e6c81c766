"""The vector operations of integer kernels. Only a dot and a look-up name a CPU's own."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from opreg_numba._jit.ir import Vector, either
from opreg_numba._jit.ir.emitting import ELEMENTS, builder, call_intrinsic
from opreg_numba._target.dots import Dot
from opreg_numba._target.types import INT32, UINT8, Element


def _kind(element: Element, lanes: int) -> Any:
    return ir.VectorType(ELEMENTS[element], lanes)


def viewed(vector: Vector, element: Element) -> Vector:
    """Read the same bits as lanes of another type."""
    lanes = vector.lanes * vector.element.itemsize // element.itemsize
    return Vector(builder().bitcast(vector.ir, _kind(element, lanes)))


def divided_exactly(words: Vector, divisor: int) -> Vector:
    """Divide multiples of `divisor`, even if they have wrapped around.

    An odd factor has an inverse modulo 2**32. Each factor of 2 takes a bit from the result's range.
    """
    twos = (divisor & -divisor).bit_length() - 1
    scaled = words * pow(divisor >> twos, -1, 2**32)
    return Vector(builder().ashr(scaled.ir, words.like(twos).ir))


def clamped(vector: Vector, low: Vector, high: Vector) -> Vector:
    return vector.intrinsic("smax", low).intrinsic("smin", high)


def converted(vector: Vector, source: Element, target: Element) -> Vector:
    """Convert integers to a wider type. Between int8 and uint8, move them by 128 to fit."""
    if source == target:
        return vector
    emit, kind = builder(), _kind(target, vector.lanes)
    if source.itemsize == target.itemsize == 1:
        return Vector(emit.xor(vector.ir, kind([128] * vector.lanes)))
    if target.name.startswith("float"):
        return Vector(emit.sitofp(converted(vector, source, INT32).ir, kind))
    return Vector((emit.zext if source == UINT8 else emit.sext)(vector.ir, kind))


def _joined(parts: list[Vector], count: int) -> Vector:
    """Put `count` vectors end to end. Those beyond the given ones may hold anything."""
    parts = parts + [Vector(parts[0].ir.type(ir.Undefined))] * (count - len(parts))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [left.shuffled(range(2 * left.lanes), right) for left, right in pairs]
    return parts[0]


def interleaved(pieces: list[Vector], count: int) -> Vector:
    """Take a lane from each of `count` vectors in turn. The last stands in for missing ones."""
    lanes, half = pieces[0].lanes, count // 2
    # Two operands of the result's size make one instruction, where narrower ones would take more.
    sides = _joined(pieces[:half], count), _joined(pieces[half:] or pieces[:1], count)
    picks = [min(index, len(pieces) - 1) for index in range(count)]
    starts = [(index // half * count + index % half) * lanes for index in picks]
    return sides[0].shuffled([start + lane for lane in range(lanes) for start in starts], sides[1])


def low_bytes(words: Vector) -> Vector:
    return Vector(builder().trunc(words.ir, _kind(UINT8, words.lanes)))


def rounded_to_bytes(vector: Vector, is_signed: bool) -> Vector:
    """Round float32 lanes half to even, and saturate them. A NaN becomes the lowest value."""
    low = vector.like(-128 * is_signed)
    bounded = either(vector > low, vector, low).at_most(255 - 128 * is_signed)
    # This sum has no bits for a fraction, so its lowest bits are the rounded number's.
    words = viewed(bounded + 1.5 * 2**23, INT32)
    return Vector(builder().trunc(words.ir, _kind(UINT8, vector.lanes)))


def looked_up(indices: Vector, quarters: Sequence[Vector]) -> Vector:
    """Replace 64 bytes by their entries in a table of four such vectors. It needs AVX-512 VBMI."""
    symbol, kind = "llvm.x86.avx512.vpermi2var.qi.512", indices.ir.type
    low, high = (
        call_intrinsic(symbol, kind, [first.ir, indices.ir, second.ir])
        for first, second in (quarters[:2], quarters[2:])
    )
    return Vector(builder().select(builder().icmp_signed("<", indices.ir, kind(None)), high, low))


def plus_dot(dot: Dot, total: Vector, source: Vector, weight: Vector) -> Vector:
    """Add to each word of `total` the dot product of that word in the other two."""
    operands = [(viewed(source, dot.source), dot.source), (viewed(weight, dot.weight), dot.weight)]
    if dot.intrinsic is None:
        left, right = (converted(pieces, element, INT32) for pieces, element in operands)
        products = left * right
        taps = [products.shuffled(range(tap, left.lanes, dot.taps)) for tap in range(dot.taps)]
        return total + sum(taps[1:], taps[0])
    arguments = [(viewed(each, INT32) if dot.takes_words else each).ir for each, _ in operands]
    arguments = [total.ir] * dot.accumulates + arguments
    result = Vector(call_intrinsic(dot.intrinsic, total.ir.type, arguments))
    return result if dot.accumulates else total + result
