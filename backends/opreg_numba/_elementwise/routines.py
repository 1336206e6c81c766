"""The generated code: one task that prepares any block, and one loop for each formula."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opreg_numba._elementwise import integer_math
from opreg_numba._elementwise.plan import Blocks, Operand
from opreg_numba._jit.integers import cast, converted, looked_up, rounded_to_bytes, shuffled_bytes
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Vector,
    Words,
    branches,
    call,
    either,
    loop,
    maximum,
    minimum,
    only_if,
    overlapping,
    select,
)
from opreg_numba._jit.records import Code, Table, each
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import vector_math
from opreg_numba._micro.copies import fill
from opreg_numba._runtime.launch import SCRATCH_HEADER_WORDS
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.features import target_features
from opreg_numba._target.types import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    Element,
    Vectors,
)

# For each input, the scratch's header notes from where it was last expanded, and to what length.
_MAX_INPUTS = SCRATCH_HEADER_WORDS // 2
_ALIGNED_FROM = 16  # vectors, as aligning a run computes one more
_PERMUTED, _SHUFFLED = 64, 32  # the bytes that one permutation looks up, or 16 shuffles
# The lanes that hold each dtype in memory.
_STORED = {e.name: e for e in (FLOAT32, FLOAT64, INT8, UINT8, INT16, UINT16, INT32, INT64)}
_STORED["bool"] = UINT8


class Sweep(NamedTuple):
    """What a formula's loop is compiled for.

    Attributes:
        formula: `formula(xp, inputs, constants)`. Its repr names it in the cache of machine code.
        inputs, output: The names of their dtypes.
        saturates: Whether a result of bytes is rounded and saturated, where a cast cuts it.
    """

    vectors: Vectors
    formula: Callable[..., Any]
    inputs: tuple[str, ...]
    output: str
    constants: int
    saturates: bool

    def stored(self, dtype: str) -> Element:
        return _STORED.get(dtype) or self.vectors.narrow(dtype)


class Work(NamedTuple):
    """One problem. `constants` holds the formula's numbers, in the type of the vectors.

    Attributes:
        itemsizes: The output's, and then each input's.
        expanders: The routine `expand` for each input.
    """

    sweep: Code
    constants: Table
    itemsizes: Table
    expanders: Table
    blocks: Blocks


def _read(variant: Sweep, source: Pointer, dtype: str) -> Vector:
    values, stored = source.load(variant.vectors.lanes), variant.stored(dtype)
    return converted(values, FLOAT32 if stored.is_narrow else stored, variant.vectors.element)


def _as_output(variant: Sweep, result: Vector) -> Vector:
    stored, own = variant.stored(variant.output), variant.vectors.element
    if variant.output == "bool":
        zeros = result.like(0).bits().converted(UINT8)
        return either(result.compare("==", 0), zeros, zeros.like(1))
    if variant.saturates:
        return rounded_to_bytes(result, stored == INT8)
    if stored.is_float or stored.is_narrow:
        return converted(result, own, FLOAT32 if stored.is_narrow else stored)
    return cast(result, stored) if own.is_float else result.converted(stored)


@Routine
def sweep(variant: Sweep, output: Int, sources: Words, numbers: Pointer, length: Int) -> None:
    """Apply the formula to at least one vector of elements. The last overlaps the one before."""
    lanes, stored = variant.vectors.lanes, variant.stored(variant.output)
    target = Pointer.at(output, stored)
    starts = [
        (Pointer.at(sources[at], variant.stored(x)), x) for at, x in enumerate(variant.inputs)
    ]
    constants = [(numbers + index).broadcast(lanes) for index in range(variant.constants)]
    xp = vector_math if variant.vectors.element.is_float else integer_math
    # The first overlaps too, so that the stores between the two never straddle cache lines.
    misalignment = output // stored.itemsize % lanes
    for first in loop(0 - select(length > _ALIGNED_FROM * lanes, misalignment, 0), length, lanes):
        offset = minimum(maximum(first, 0), length - lanes)
        inputs = [_read(variant, start + offset, dtype) for start, dtype in starts]
        (target + offset).store(_as_output(variant, variant.formula(xp, inputs, constants)))


class Lookup(NamedTuple):
    """What `look_up` is compiled for, and how many bytes the CPU can look up at a time."""

    vectors: Vectors
    width: int


def lookup_width(cpu: Cpu) -> int:
    features = target_features()
    if cpu.vector_bytes == _PERMUTED and "AVX512VBMI" in features:
        return _PERMUTED
    return _SHUFFLED if cpu.vector_bytes >= _SHUFFLED and "AVX2" in features else 1


def _one_by_one(table: Pointer, source: Pointer, target: Pointer, length: Int) -> None:
    """The length is at least 4, since a block has at least a vector of floats."""
    for start in overlapping(length, 4):
        for at in range(4):
            (target + start + at).store((table + (source + start + at).byte()).load(1))


@Routine
def look_up(variant: Lookup, output: Int, sources: Words, results: Int, length: Int) -> None:
    """Stand in for `sweep` on a program from one byte to another, given its 256 results."""
    table, source, target = (Pointer.at(each, UINT8) for each in (results, sources[0], output))
    for is_short in branches(length < variant.width) if variant.width > 1 else [True]:
        if is_short:
            _one_by_one(table, source, target, length)
            continue
        looking = _by_permuting(table) if variant.width == _PERMUTED else _by_shuffling(table)
        for offset in overlapping(length, variant.width):
            (target + offset).store(looking((source + offset).load(variant.width)))


def _by_permuting(table: Pointer) -> Callable[[Vector], Vector]:
    quarters = [(table + start).load(_PERMUTED) for start in range(0, 256, _PERMUTED)]
    return lambda indices: looked_up(indices, quarters)


def _by_shuffling(table: Pointer) -> Callable[[Vector], Vector]:
    """In each half of the table, add up the differences between its rows, down to an index's."""
    rows = [(table + start).load(16) for start in range(0, 256, 16)]
    steps = [row - rows[n - 1] if n % 8 else row for n, row in enumerate(rows)]

    def looking(indices: Vector) -> Vector:
        left, halves = indices & 127, [indices.like(0)] * 2
        for n in range(8):
            halves = [halves[h] + shuffled_bytes(steps[8 * h + n], left) for h in (0, 1)]
            left -= 16
        return either(indices < 0, *halves[::-1])

    return looking


def _copy_elements(source: Pointer, target: Pointer, length: Int) -> None:
    for offset in loop(length):
        (target + offset).store((source + offset).load(1))


def _copy(lanes: int, source: Pointer, target: Pointer, length: Int) -> None:
    for is_short in branches(length < lanes):
        if is_short:
            _copy_elements(source, target, length)
        else:
            for offset in overlapping(length, lanes):
                (target + offset).store((source + offset).load(lanes))


@Routine.light
def expand(
    carrier: Vectors, operand: Operand, source: Pointer, buffer: Pointer, length: Int
) -> None:
    """Write an input's part of a block to the scratch, in the block's shape."""
    run, starts, lanes = operand.run, operand.starts, carrier.lanes
    for is_repeated in branches(operand.is_repeated > 0):
        row = Variable(Int.of(0))
        for first in loop(0, length, run):
            start, count = source + starts[row.value], minimum(run, length - first)
            if is_repeated:
                fill(buffer + first, count, start.broadcast(lanes))
            else:
                _copy(lanes, start, buffer + first, count)
            row.value += 1


def _input_offsets(blocks: Blocks, block: Int) -> Words:
    offsets, rest = Words.on_stack([0] * _MAX_INPUTS), Variable(block)
    for digit in each(blocks.digits, blocks.digit_count):
        position, rest.value = rest.value % digit.count, rest.value // digit.count
        for index in loop(blocks.operand_count):
            offsets[index] += position * digit.steps[index]
    return offsets


@Routine.plain
def run_block(vectors: Vectors, work: Work, arrays: Words, scratch: Words, block: Int) -> None:
    """Compute one block. One that is shorter than a vector goes wholly through the scratch."""
    blocks, lanes, sizes = work.blocks, vectors.lanes, work.itemsizes
    buffers, parts = Pointer.at(scratch.address, vectors.element), blocks.digits[0].count
    first = block % parts * blocks.size
    length = minimum(blocks.size, blocks.span - first)
    is_short = length < lanes
    offsets, sources = _input_offsets(blocks, block), Words.on_stack([0] * _MAX_INPUTS)
    for index in loop(blocks.operand_count):
        operand, offset = blocks.operands[index], offsets[index]  # type: ignore[call-overload]
        sources[index] = source = arrays[index + 1] + offset * sizes[index + 1]
        with only_if(is_short | operand.is_in_place.equals(0)):
            sources[index] = buffer = buffers + operand.buffer
            note = scratch + 2 * index
            with only_if(~note[0].equals(offset) | (note[1] < length)):
                call(work.expanders[index], operand, source, buffer, length)
                note[0], note[1] = offset, length
    target = Pointer.at(arrays[0], UINT8) + (block // parts * blocks.span + first) * sizes[0]
    for needs_spare in branches(is_short):
        if needs_spare:
            call(work.sweep, buffers + blocks.spare, sources, work.constants, lanes)
            _copy_elements(target.like(buffers + blocks.spare), target, length * sizes[0])
        else:
            call(work.sweep, target, sources, work.constants, length)
