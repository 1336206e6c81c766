"""The epilogue: the last step of every tile, which turns its sums into stored results.

    result = activation(sum + bias + addend)

The sums are still in registers, so the whole step costs no further pass over the output.

Integer sums start from their bias. They are then scaled to floats for the addend and the
activation, and rounded to bytes unless the output is float.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain, cycle, repeat
from typing import NamedTuple

import numpy as np

from opreg import Problem
from opreg.activation import ACTIVATIONS
from opreg_numba._jit import integers
from opreg_numba._jit.ir import (
    Index,
    Int,
    Mask,
    Pointer,
    Stride,
    Variable,
    Vector,
    abreast,
    branches,
    call,
    only_if,
)
from opreg_numba._jit.records import NO_RECORDS, Code, Table, is_present
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.activations import activated
from opreg_numba._target.sizes import round_up
from opreg_numba._target.types import FLOAT32, INT32, UINT8, Types, Vectors

# The vectors that go through a formula side by side. One alone would wait on its own results.
_FEW_ABREAST, _MANY_ABREAST = 4, 6
_LEAKS = 1
# Adding this to a float32 leaves no bits for a fraction, so its low bits are a rounded integer.
ROUNDER = 1.5 * 2**23
# An integer tile's table has a header, and then rows of each filter's first sum, factor and offset.
HEADER_WORDS, FILTER_ROWS = 16, 3


class Header(IntEnum):
    """The 32-bit words that all the filters of an integer tile share."""

    PADDING = 0  # the data's zero point
    LOW = 1  # the bounds of a result, before its zero point and with `ROUNDER` added
    HIGH = 2
    ZERO_POINT = 3
    IS_UNROUNDED = 4  # zero if the offsets are `ROUNDER`, and the words below are not needed
    RESIDUAL_ZERO = 5
    RESIDUAL_FACTOR = 6
    LAST_FACTOR = 7
    ORIGIN = 8  # what is taken off the data as it is staged, by a kernel that does so
    SPAN = 9  # in each byte, the steps from the lowest result to the highest
    LOWEST = 10  # in each byte, that lowest result
    LAYER_FACTOR = 11  # zero, unless the layer's own result is rounded first, within these bounds
    LAYER_LOW = 12
    LAYER_HIGH = 13


class Activation(NamedTuple):
    """An activation as compiled code reads it.

    Attributes:
        code: The routine that applies it to a run of vectors. Null if it only clips, and `_LEAKS`
            for leaky_relu, which every tile does by itself. So none is compiled again for another.
        constants: The slope, or else the lowest and the highest result, in the accumulator's type.
    """

    code: Code
    constants: Table


class _Formula(NamedTuple):
    vectors: Vectors
    name: str


@Routine.light
def _apply(variant: _Formula, values: Pointer, count: Int, constants: Pointer) -> None:
    """It has no loop, before which LLVM would copy all of the formula's constants to the stack."""
    for are_few in branches(count.equals(_FEW_ABREAST)):
        lanes = variant.vectors.lanes * (_FEW_ABREAST if are_few else _MANY_ABREAST)
        with abreast():
            values.store(activated(variant.name, values.load(lanes), constants.broadcast(lanes)))


def activation_of(problem: Problem, vectors: Vectors) -> Activation:
    """Return a problem's activation, or `NO_RECORDS` if it has none."""
    name = problem.params.get("activation")
    if name is None:
        return NO_RECORDS  # type: ignore[no-any-return]
    if bounds := ACTIVATIONS[name].bounds:
        code, constants = 0, [bounds[0], math.inf if bounds[1] is None else bounds[1]]
    else:
        code = _LEAKS if name == "leaky_relu" else _apply.compile(_Formula(vectors, name))
        constants = [problem.params.slope, 0]
    with np.errstate(over="ignore"):
        return Activation(code, np.array(constants, vectors.element.name).view(np.int64))


def _as_floats(vectors: Vectors) -> Vectors:
    return vectors._replace(types=Types(FLOAT32, FLOAT32, FLOAT32, FLOAT32))


def formula_of(problem: Problem, vectors: Vectors) -> Activation:
    """Return an integer problem's activation, unless the bounds of its bytes do all its work."""
    name = problem.params.get("activation")
    if name is None or (ACTIVATIONS[name].bounds and not vectors.types.output.is_float):
        return NO_RECORDS  # type: ignore[no-any-return]
    return activation_of(problem, _as_floats(vectors))


class Bias(NamedTuple):
    """A bias, which may be null, and a function that loads its value for each sum of a tile."""

    start: Pointer
    values: Callable[[Pointer], Iterable[Vector]]


def lanewise_bias(vectors: Vectors, bias: Pointer, first_filter: Int) -> Bias:
    """Describe the bias of a tile whose sums all hold the same filters, one in each lane."""
    return Bias(bias, lambda start: repeat((start + first_filter).load(vectors.lanes)))


def walk_from(offset: Int, step: Stride) -> Callable[[Pointer], Iterable[Pointer]]:
    """Describe the places of sums that lie evenly apart."""
    return lambda array: (array + offset).walk(step)


def finish(
    vectors: Vectors,
    sums: Sequence[Variable[Vector]],
    target: Pointer,
    places: Callable[[Pointer], Iterable[Pointer]],
    activation: Activation,
    bias: Bias | None = None,
    addend: Pointer | None = None,
    masks: Sequence[Mask | None] = (None,),
) -> None:
    """Emit the end of a tile.

    Args:
        places: Given an array that is laid out as the target is, yields each sum's address in it.
        addend: Such an array, to add to the sums. It may be null, or the target itself.
        masks: The lanes that lie inside those arrays, if not all do. The sums take them in turn.
    """
    if bias is not None:
        with only_if(bias.start.is_present()):
            for total, value in zip(sums, bias.values(bias.start), strict=False):
                total.value += value
    if addend is not None:
        with only_if(addend.is_present()):
            for total, place, mask in zip(sums, places(addend), cycle(masks), strict=False):
                total.value += place.load(vectors.lanes, mask)
    with only_if(is_present(activation)):
        _activate(vectors, activation, sums)
    for total, place, mask in zip(sums, places(target), cycle(masks), strict=False):
        place.store(total.value, mask)


def first_floats(vectors: Vectors, bias: Pointer, filters: Sequence[Index]) -> list[Vector]:
    """Load what the sums from each of these filters on start from. That spares adding the bias."""
    firsts = [Variable(Vector.full(0, vectors)) for _ in filters]
    with only_if(bias.is_present()):
        for first, at in zip(firsts, filters, strict=True):
            first.value = (bias + at).load(vectors.lanes)
    return [first.value for first in firsts]


def first_sums(vectors: Vectors, table: Pointer, breadth: int) -> list[Vector]:
    """Load what a row of an integer tile starts from: the bias, less the zero point's share."""
    return [
        (table + (HEADER_WORDS + n * vectors.lanes)).load(vectors.lanes) for n in range(breadth)
    ]


def finish_integers(
    vectors: Vectors,
    sums: Sequence[Sequence[Variable[Vector]]],
    target: Pointer,
    places: Callable[[Pointer], Iterable[Pointer]],
    activation: Activation,
    table: Pointer,
    addend: Pointer,
    masks: Sequence[Mask | None] = (None,),
) -> None:
    """Emit the end of an integer tile, whose sums come in rows. The rest is as in `finish`."""
    lanes, breadth, output = vectors.lanes, len(sums[0]), vectors.types.output
    if output == INT32:
        for total, place, mask in zip(chain(*sums), places(target), cycle(masks), strict=False):
            place.store(total.value, mask)
        return
    floats = Pointer.at(table, FLOAT32)
    values = []
    for row in sums:
        for index, total in enumerate(row):
            rows = (HEADER_WORDS + (n * breadth + index) * lanes for n in (1, 2))
            factor, offset = ((floats + at).load(lanes) for at in rows)
            real = integers.converted(total.value, INT32, FLOAT32)
            values.append(Variable(offset.plus_product(real, factor)))
    if output.is_float:
        finish(_as_floats(vectors), values, target, places, activation, None, addend, masks)
        return
    with only_if(((floats + Header.IS_UNROUNDED).load(1) > 0).any()):
        with only_if(((floats + Header.LAYER_FACTOR).load(1) > 0).any()):
            _round_layer(values, floats)
        with only_if(addend.is_present()):
            zero = (floats + Header.RESIDUAL_ZERO).broadcast(lanes)
            factor = (floats + Header.RESIDUAL_FACTOR).broadcast(lanes)
            for value, place, mask in zip(values, places(addend), cycle(masks), strict=False):
                residual = integers.converted(place.load(lanes, mask), output, FLOAT32)
                value.value = value.value.plus_product(residual - zero, factor)
        with only_if(is_present(activation)):
            _apply_formula(_as_floats(vectors), activation, values)
        factor = (floats + Header.LAST_FACTOR).broadcast(lanes)
        for value in values:
            value.value = factor.like(ROUNDER).plus_product(value.value, factor)
    # Compared as integers, these floats keep their order, and the multipliers stay free.
    low = (table + Header.LOW).broadcast(lanes)
    raised = [value.value.bits().intrinsic("smax", low) for value in values]
    results = (_packed if integers.has_packs(vectors) else _cut)(raised, table)
    for result, place, mask in zip(results, places(target), cycle(masks), strict=False):
        place.store(result, mask)


def _round_layer(values: list[Variable[Vector]], header: Pointer) -> None:
    words = Header.LAYER_LOW, Header.LAYER_HIGH, Header.LAYER_FACTOR
    low, high, factor = ((header + word).broadcast(values[0].value.lanes) for word in words)
    for value in values:
        value.value = (value.value.at_least(low).at_most(high) + ROUNDER - ROUNDER) * factor


def _cut(rounded: list[Vector], table: Pointer) -> Iterator[Vector]:
    """Yield the bytes of results that are no lower than their bound."""
    high = (table + Header.HIGH).broadcast(rounded[0].lanes)
    zero_point = Pointer.at(table + Header.ZERO_POINT, UINT8).broadcast(high.lanes)
    return (each.intrinsic("smin", high).converted(UINT8) + zero_point for each in rounded)


def _packed(rounded: list[Vector], table: Pointer) -> Iterator[Vector]:
    """Do as `_cut`, four vectors at a time. AVX2 takes four shuffles to cut one to bytes."""
    words = Header.LOW, Header.SPAN, Header.LOWEST
    low, span, lowest = ((table + word).broadcast(rounded[0].lanes) for word in words)
    for first in range(0, len(rounded), 4):
        steps = [each - low for each in rounded[first : first + 4]]
        packed = integers.packed_bytes((steps * 4)[:4]).intrinsic("umin", span.viewed(UINT8))
        yield from integers.unpacked(packed + lowest.viewed(UINT8))[: len(steps)]


def _activate(vectors: Vectors, activation: Activation, sums: Sequence[Variable[Vector]]) -> None:
    constants, lanes = Pointer.at(activation.constants.address, vectors.element), vectors.lanes
    for is_clip in branches(activation.code.equals(0)):
        if is_clip:
            low, high = constants.broadcast(lanes), (constants + 1).broadcast(lanes)
            for total in sums:
                total.value = total.value.at_least(low).at_most(high)
        else:
            _apply_formula(vectors, activation, sums)


def _apply_formula(
    vectors: Vectors, activation: Activation, sums: Sequence[Variable[Vector]]
) -> None:
    constants, lanes = Pointer.at(activation.constants.address, vectors.element), vectors.lanes
    for leaks in branches(activation.code.equals(_LEAKS)):
        if leaks:
            slope = constants.broadcast(lanes)
            for total in sums:
                total.value = activated("leaky_relu", total.value, slope)
        else:
            _call_formula(vectors, activation, sums)


def _call_formula(
    vectors: Vectors, activation: Activation, sums: Sequence[Variable[Vector]]
) -> None:
    constants, lanes = activation.constants.address, vectors.lanes
    # Not in the target: where tiles overlap, a value there would be activated twice.
    count = max(round_up(len(sums), 2), _FEW_ABREAST)
    values = Pointer.on_stack(count * lanes, vectors.element)
    for index in range(count):
        (values + index * lanes).store(sums[index % len(sums)].value)
    left = count
    while left:
        size = _FEW_ABREAST if left in (_FEW_ABREAST, 2 * _FEW_ABREAST) else _MANY_ABREAST
        call(activation.code, values + (count - left) * lanes, size, constants)
        left -= size
    for index, total in enumerate(sums):
        total.value = (values + index * lanes).load(lanes)
