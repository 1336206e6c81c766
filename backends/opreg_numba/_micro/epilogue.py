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
from opreg_numba._jit.ir import Int, Pointer, Stride, Variable, Vector, only_if
from opreg_numba._jit.records import NO_RECORDS, Table, is_present
from opreg_numba._target.types import Vectors


class Activation(NamedTuple):
    """An activation as compiled code reads it.

    Attributes:
        bounds: The lowest and the highest result, in the accumulator's type.
    """

    bounds: Table


def activation_of(problem: Problem, vectors: Vectors) -> Activation:
    """Return a problem's activation, or `NO_RECORDS` if it has none."""
    name = problem.params.get("activation")
    if name is None:
        return NO_RECORDS  # type: ignore[no-any-return]
    low, high = ACTIVATIONS[name].bounds or (None, None)
    bounds = np.array([low, math.inf if high is None else high], vectors.element.name)
    return Activation(bounds.view(np.int64))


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
    bounds = Pointer.at(activation.bounds.address, vectors.element)
    low, high = ((bounds + side).broadcast(vectors.lanes) for side in range(2))
    for total in sums:
        total.value = total.value.at_least(low).at_most(high)
