"""Integer vectors: conversions, look-ups and dots. Some use a CPU's own code."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from opreg_numba._jit.ir import Vector, either, joined
from opreg_numba._jit.ir.emitting import builder, call_intrinsic, kind_of
from opreg_numba._target.dots import Dot
from opreg_numba._target.types import INT16, INT32, INT64, UINT8, Element, Vectors


def _kind(element: Element, lanes: int) -> Any:
    return ir.VectorType(kind_of(element), lanes)


def divided_exactly(words: Vector, divisor: int) -> Vector:
    """Divide multiples of `divisor`, even if they have wrapped around.

    An odd factor has an inverse modulo 2**32. Each factor of 2 takes a bit from the result's range.
    """
    twos = (divisor & -divisor).bit_length() - 1
    scaled = words * pow(divisor >> twos, -1, 2**32)
    return Vector(builder().ashr(scaled.ir, words.like(twos).ir))


def converted(vector: Vector, source: Element, target: Element) -> Vector:
    """Convert any numbers to floats, or integers to wider ones.

    Between int8 and uint8, move them by 128 to fit.
    """
    if source == target or source.is_float:
        return vector.converted(target)
    emit, kind, is_unsigned = builder(), _kind(target, vector.lanes), source.name.startswith("u")
    if target.is_float:
        return Vector((emit.uitofp if is_unsigned else emit.sitofp)(vector.ir, kind))
    if target.itemsize == 1:
        return Vector(emit.xor(vector.ir, kind([128] * vector.lanes)))
    return Vector((emit.zext if is_unsigned else emit.sext)(vector.ir, kind))


def _cut(floats: Vector, integer: Element) -> Vector:
    """Cut toward zero. As on x86, NaN and a number that does not fit give the lowest integer."""
    limit = 2.0 ** (8 * integer.itemsize - 1)
    fitting = either(abs(floats) < limit, floats, floats.like(-limit))
    return Vector(builder().fptosi(fitting.ir, _kind(integer, floats.lanes)))


def cast(floats: Vector, target: Element) -> Vector:
    """Round to another float, or make an integer as a cast in C does on x86."""
    if target.is_float:
        return floats.converted(target)
    if target.name == "uint64":
        return either(floats >= 2.0**63, _cut(floats - 2.0**63, INT64) + 2**63, _cut(floats, INT64))
    return _cut(floats, INT64 if target.name in ("int64", "uint32") else INT32).converted(target)


def interleaved(pieces: list[Vector], count: int) -> Vector:
    """Take a lane from each of `count` vectors in turn. The last stands in for missing ones."""
    lanes, half = pieces[0].lanes, count // 2
    # Two operands of the result's size make one instruction, where narrower ones would take more.
    spare = Vector(pieces[0].ir.type(ir.Undefined))
    halves = pieces[:half], pieces[half:] or pieces[:1]
    sides = [joined(some + [spare] * (count - len(some))) for some in halves]
    picks = [min(index, len(pieces) - 1) for index in range(count)]
    starts = [(index // half * count + index % half) * lanes for index in picks]
    return sides[0].shuffled([start + lane for lane in range(lanes) for start in starts], sides[1])


def rounded_to_bytes(vector: Vector, is_signed: bool) -> Vector:
    """Round float32 lanes half to even, and saturate them. A NaN becomes the lowest value."""
    low = vector.like(-128 * is_signed)
    bounded = either(vector > low, vector, low).at_most(255 - 128 * is_signed)
    # This sum has no bits for a fraction, so its lowest bits are the rounded number's.
    return (bounded + 1.5 * 2**23).bits().converted(UINT8)


def has_packs(vectors: Vectors) -> bool:
    """Say whether these are AVX2's vectors, for which `packed_bytes` is made."""
    dot = vectors.types.dot
    return vectors.lanes == 8 and dot is not None and (dot.intrinsic or "").startswith("llvm.x86")


def packed_bytes(words: Sequence[Vector]) -> Vector:
    """Saturate four AVX2 vectors of int32s to uint8s. Each half has that half of each in turn."""

    def pack(name: str, element: Element, left: Vector, right: Vector) -> Vector:
        kind = _kind(element, 2 * left.lanes)
        return Vector(call_intrinsic(f"llvm.x86.avx2.{name}", kind, [left.ir, right.ir]))

    halves = (pack("packssdw", INT16, *pair) for pair in (words[:2], words[2:]))
    return pack("packuswb", UINT8, *halves)


def unpacked(packed: Vector) -> list[Vector]:
    """Return the eight bytes of each vector that `packed_bytes` took."""
    low, high = (packed.viewed(INT32).shuffled(range(first, first + 4)) for first in (0, 4))
    pairs = (low.shuffled([at, at + 4, at + 1, at + 5], high).viewed(UINT8) for at in (0, 2))
    return [pair.shuffled(range(first, first + 8)) for pair in pairs for first in (0, 8)]


def looked_up(indices: Vector, quarters: Sequence[Vector]) -> Vector:
    """Replace 64 bytes by their entries in a table of four such vectors. It needs AVX-512 VBMI."""
    symbol, kind = "llvm.x86.avx512.vpermi2var.qi.512", indices.ir.type
    low, high = (
        Vector(call_intrinsic(symbol, kind, [first.ir, indices.ir, second.ir]))
        for first, second in (quarters[:2], quarters[2:])
    )
    return either(indices < 0, high, low)


def shuffled_bytes(table: Vector, indices: Vector) -> Vector:
    """Look 32 bytes up by their low 4 bits, and give 0 for a negative one. It needs AVX2."""
    twice = table.shuffled([*range(16)] * 2)
    return Vector(call_intrinsic("llvm.x86.avx2.pshuf.b", indices.ir.type, [twice.ir, indices.ir]))


def plus_dot(dot: Dot, total: Vector, source: Vector, weight: Vector) -> Vector:
    """Add to each word of `total` the dot product of that word in the other two."""
    operands = [(source.viewed(dot.source), dot.source), (weight.viewed(dot.weight), dot.weight)]
    if dot.intrinsic is None:
        left, right = (converted(pieces, element, INT32) for pieces, element in operands)
        products = left * right
        taps = [products.shuffled(range(tap, left.lanes, dot.taps)) for tap in range(dot.taps)]
        return total + sum(taps[1:], taps[0])
    arguments = [(each.viewed(INT32) if dot.takes_words else each).ir for each, _ in operands]
    arguments = [total.ir] * dot.accumulates + arguments
    result = Vector(call_intrinsic(dot.intrinsic, total.ir.type, arguments))
    return result if dot.accumulates else total + result


def _half_words(dot: Dot, source: Vector, weight: Vector) -> Vector:
    """Return the two sums of 16 bits that a saturating instruction makes in each word."""
    left, right = source.viewed(dot.source), weight.viewed(dot.weight)
    if dot.intrinsic:
        kind = _kind(INT16, left.lanes // 2)
        return Vector(call_intrinsic(dot.intrinsic, kind, [left.ir, right.ir]))
    products = converted(left, dot.source, INT16) * converted(right, dot.weight, INT16)
    even, odd = (products.shuffled(range(first, left.lanes, 2)) for first in range(2))
    return even.intrinsic("sadd.sat", odd)


def plus_dots(
    dot: Dot, total: Vector, pairs: Sequence[tuple[Vector, Vector]], factor: int = 1
) -> Vector:
    """Add a multiple of several dot products, each of a source and a weight.

    A saturating instruction adds up every other one of them in 16 bits, which must not overflow.
    """
    if dot.widener:
        for some in filter(None, (pairs[::2], pairs[1::2])):
            first, *others = (_half_words(dot, *pair) for pair in some)
            total = plus_dot(dot.widener, total, sum(others, first), first.like(factor))
        return total
    result = total if factor == 1 else total.like(0)
    for pair in pairs:
        result = plus_dot(dot, result, *pair)
    return result if factor == 1 else total + result * factor
