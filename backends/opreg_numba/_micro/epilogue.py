"""The epilogue: the last step of every tile, which turns its sums into stored results.

    result = activation(sum + bias + addend)

The sums are still in registers, so the whole step costs no further pass over the output.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from opreg import Problem
from opreg.activation import ACTIVATIONS
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Stride,
    Variable,
    Vector,
    branches,
    call,
    loop,
    only_if,
)
from opreg_numba._jit.records import NO_RECORDS, Code, Table, is_present
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import vector_math
from opreg_numba._target.sizes import round_up
from opreg_numba._target.types import Vectors

# The vectors that go through a formula side by side. One alone would wait on its own results.
_INTERLEAVED = 3


class Activation(NamedTuple):
    """An activation as compiled code reads it.

    Attributes:
        code: The routine that applies it to a run of vectors. Null if it only clips, which every
            tile does by itself. So no tile is compiled again for another activation.
        constants: The slope, or else the lowest and the highest result, in the accumulator's type.
    """

    code: Code
    constants: Table


class _Formula(NamedTuple):
    vectors: Vectors
    name: str


@Routine
def _apply(variant: _Formula, values: Pointer, count: Int, constants: Pointer) -> None:
    lanes, formula = variant.vectors.lanes * _INTERLEAVED, ACTIVATIONS[variant.name].formula
    slope = constants.broadcast(lanes)
    for first in loop(0, count * variant.vectors.lanes, lanes):
        (values + first).store(formula(vector_math, (values + first).load(lanes), slope))


def activation_of(problem: Problem, vectors: Vectors) -> Activation:
    """Return a problem's activation, or `NO_RECORDS` if it has none."""
    name = problem.params.get("activation")
    if name is None:
        return NO_RECORDS  # type: ignore[no-any-return]
    if bounds := ACTIVATIONS[name].bounds:
        code, constants = 0, [bounds[0], math.inf if bounds[1] is None else bounds[1]]
    else:
        code, constants = _apply.compile(_Formula(vectors, name)), [problem.params.slope, 0]
    with np.errstate(over="ignore"):
        return Activation(code, np.array(constants, vectors.element.name).view(np.int64))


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
) -> None:
    """Emit the end of a tile.

    Args:
        places: Given an array that is laid out as the target is, yields each sum's address in it.
        addend: Such an array, to add to the sums. It may be null, or the target itself.
    """
    if bias is not None:
        with only_if(bias.start.is_present()):
            for total, value in zip(sums, bias.values(bias.start), strict=False):
                total.value += value
    if addend is not None:
        with only_if(addend.is_present()):
            for total, place in zip(sums, places(addend), strict=False):
                total.value += place.load(vectors.lanes)
    with only_if(is_present(activation)):
        _activate(vectors, activation, sums)
    for total, place in zip(sums, places(target), strict=False):
        place.store(total.value)


def _activate(vectors: Vectors, activation: Activation, sums: Sequence[Variable[Vector]]) -> None:
    constants, lanes = Pointer.at(activation.constants.address, vectors.element), vectors.lanes
    for is_clip in branches(activation.code.equals(0)):
        if is_clip:
            low, high = constants.broadcast(lanes), (constants + 1).broadcast(lanes)
            for total in sums:
                total.value = total.value.at_least(low).at_most(high)
            continue
        # Not in the target: where tiles overlap, a value there would be activated twice.
        count = round_up(len(sums), _INTERLEAVED)
        values = Pointer.on_stack(count * lanes, vectors.element)
        for index in range(count):
            (values + index * lanes).store(sums[index % len(sums)].value)
        call(activation.code, values, len(sums), constants)
        for index, total in enumerate(sums):
            total.value = (values + index * lanes).load(lanes)
