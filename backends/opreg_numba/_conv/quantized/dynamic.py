"""Rounds float data to bytes, by a scale and a zero point that follow from its own range.

Tasks cannot wait for each other, so each thread finds the range for itself, at its first task.
"""

import math
from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.quantized.plan import WordBoxPlan
from opreg_numba._jit.ir import (
    Flag,
    Index,
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    call,
    either,
    loop,
    only_if,
)
from opreg_numba._jit.records import NO_RECORDS, Code, Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import FILTER_ROWS, HEADER_WORDS, ROUNDER
from opreg_numba._micro.staging import MEMO_WORDS
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import CACHE_LINE
from opreg_numba._target.types import FLOAT32, INT8, INT32, UINT8, Vectors

# The words of a thread's scratch header. The second holds two floats: the scale and the zero point.
_IS_KNOWN, _FOUND = MEMO_WORDS, MEMO_WORDS + 1
_UNROLL = 4
_ROUNDER_BITS, _SIGN_BIT = 0x4B400000, -(2**31)


class Range(NamedTuple):
    """Finds the scale and the zero point of so many floats."""

    code: Code
    count: Size


def _largest(parts: list[Variable[Vector]], name: str) -> Vector:
    """Return, as one float, the bits that are largest by this intrinsic."""
    found = parts[0].value
    for part in parts[1:]:
        found = found.intrinsic(name, part.value)
    while (half := found.lanes // 2) > 0:
        found = found.shuffled(range(half)).intrinsic(name, found.shuffled(range(half, 2 * half)))
    return found.viewed(FLOAT32)


@Routine.light
def _find_range(vectors: Vectors, data: Pointer, count: Int, found: Pointer) -> None:
    """The highest float has the largest bits with a sign, and the lowest without. So has a NaN."""
    lanes, zeros = vectors.lanes, Vector.full(0, vectors).bits()
    highs = [Variable(zeros) for _ in range(_UNROLL)]
    lows = [Variable(zeros.like(_SIGN_BIT)) for _ in range(_UNROLL)]

    def take(index: int, values: Vector) -> None:
        highs[index].value = highs[index].value.intrinsic("smax", values.bits())
        lows[index].value = lows[index].value.intrinsic("umax", values.bits())

    whole = count - count % (_UNROLL * lanes)
    for first in loop(0, whole, _UNROLL * lanes):
        for index in range(_UNROLL):
            take(index, (data + (first + index * lanes)).load(lanes))
    for first in loop(whole, count, lanes):
        take(0, (data + first).load(lanes, Mask.first(count - first, lanes)))
    low = _largest(lows, "umax")
    scale = (_largest(highs, "smax") - low) / 255
    scale = either(scale.compare("==", 0), scale.like(1), scale)
    found.store(scale + (scale - scale))  # an Inf becomes NaN, and so does every result
    (found + 1).store((-low / scale).at_most(255) + ROUNDER - ROUNDER)


def range_of(problem: Problem, cpu: Cpu) -> Range:
    code = _find_range.compile(Vectors.carrying(cpu, FLOAT32))
    return Range(code, math.prod(problem.inputs["data"].shape))


def is_first_task(memory: Int) -> Flag:
    return Words(memory)[_IS_KNOWN].equals(0)


def find_range(record: Range, data: Pointer, memory: Int) -> None:
    Words(memory)[_IS_KNOWN] = 1
    call(record.code, data, record.count, Words(memory) + _FOUND)


class Rounding:
    """The range that this thread has found, in each lane."""

    def __init__(self, memory: Int, lanes: int) -> None:
        found = Pointer.at((Words(memory) + _FOUND).address, FLOAT32)
        self.scale, self.zero = found.broadcast(lanes), (found + 1).broadcast(lanes)

    @staticmethod
    def whole(values: Vector) -> Vector:
        return (values + ROUNDER).bits() - _ROUNDER_BITS

    def steps(self, values: Vector) -> Vector:
        """Return the int32s that are each float's byte, less the zero point."""
        return self.whole((values / self.scale).at_least(-self.zero).at_most(255 - self.zero))


class Scaling(NamedTuple):
    """What a task of the gather tile or of Winograd's method needs for float data.

    Attributes:
        table, rounded: Where in scratch the epilogue's table and the staged bytes lie.
        entries, width: The parts of that table, and the filters in each.
        shift: What is added to a byte to make it an operand.
        count: The values that are staged at a time.
    """

    range: Range
    table: Size
    rounded: Size
    entries: Size
    width: Size
    shift: Size
    count: Size


def scaling_of(problem: Problem, plan: WordBoxPlan, layout: ScratchLayout) -> Scaling:
    if not plan.data.is_float:
        return NO_RECORDS  # type: ignore[no-any-return]
    entries, width = plan.table_panels.total * plan.work.phase_count, plan.table_panels.width
    return Scaling(
        range=range_of(problem, plan.work.cpu),
        table=layout.reserve(INT32.itemsize * entries * (HEADER_WORDS + FILTER_ROWS * width)),
        rounded=layout.reserve(plan.source.size + CACHE_LINE),
        entries=entries,
        width=width,
        shift=-128 * (plan.operand == INT8),
        count=plan.source.size,
    )


def scaled_table(
    scaling: Scaling, lanes: int, data: Pointer, unscaled: Pointer, memory: Int
) -> Pointer:
    """Return the epilogue's table for this data."""
    table, width = unscaled.like(memory + scaling.table), scaling.width
    with only_if(is_first_task(memory)):
        find_range(scaling.range, data, memory)
        rounding, size = Rounding(memory, lanes), HEADER_WORDS + FILTER_ROWS * width
        zero = rounding.whole(rounding.zero + rounding.zero.holding(scaling.shift))
        for entry in loop(HEADER_WORDS, scaling.entries * size, size):
            for first in loop(entry, entry + width, lanes):
                places: list[Index] = [first + row * width for row in range(FILTER_ROWS)]
                sums, factors, offsets = ((unscaled + at).load(lanes) for at in places)
                rows = sums * zero, (factors.viewed(FLOAT32) * rounding.scale).bits(), offsets
                for at, row in zip(places, rows, strict=True):
                    (table + at).store(row)
    return table


def rounded(scaling: Scaling, lanes: int, staged: Pointer, memory: Int) -> Pointer:
    """Return the bytes of the staged floats."""
    result, rounding = Pointer.at(memory + scaling.rounded, UINT8), Rounding(memory, 2 * lanes)
    for at in loop(0, scaling.count, 2 * lanes):
        steps = rounding.steps((staged + at).load(2 * lanes))
        (result + at).store((steps + rounding.whole(rounding.zero)).converted(UINT8))
    return result
