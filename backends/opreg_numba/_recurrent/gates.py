"""Turns the sums of one sequence's step into its next state, in whole vectors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opreg.activation import ACT_TYPES
from opreg_numba._jit.ir import Int, Pointer, Vector, either, loop, only_if
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import vector_math
from opreg_numba._target.types import Vectors

# A GRU without `linear_before_reset` has a product between its two halves.
LSTM, GRU, RESETTING, UPDATING, RNN = range(5)


class Variant(NamedTuple):
    vectors: Vectors
    kind: int
    activations: tuple[str, ...]
    is_clipped: bool


class Gates(NamedTuple):
    """What is the same for all steps of one direction.

    Attributes:
        units: The hidden size, rounded up. Each gate has so many numbers.
        bias: Each gate's. A GRU's fourth is the part of its third that the reset multiplies.
        clip: Holds the limit.
    """

    units: Size
    bias: Pointer
    peepholes: Pointer
    clip: Pointer
    is_coupled: Size


class _Step:
    def __init__(self, variant: Variant, gates: Gates, seen: Pointer, sums: Pointer) -> None:
        self.variant, self.gates, self.seen, self.sums = variant, gates, seen, sums
        self.lanes = variant.vectors.lanes

    def places(self) -> Iterator[Int]:
        return loop(0, self.gates.units, self.lanes, may_be_empty=False)

    def place(self, start: Pointer, at: Int, gate: int) -> Pointer:
        offset: Int = at + gate * self.gates.units
        return start + offset

    def read(self, start: Pointer, at: Int, gate: int = 0) -> Vector:
        return self.place(start, at, gate).load(self.lanes)

    def function(self, number: int, x: Vector) -> Vector:
        formula: Callable[..., Vector] = ACT_TYPES[self.variant.activations[number]].formula
        return formula(vector_math, x, None)

    def gate(self, number: int, total: Vector) -> Vector:
        if self.variant.is_clipped:
            limit = self.gates.clip.broadcast(self.lanes)
            total = total.at_least(-limit).at_most(limit)
        return self.function(number, total)

    def of_data(self, at: Int, gate: int = 0) -> Vector:
        return self.read(self.seen, at, gate) + self.read(self.gates.bias, at, gate)

    def total(self, at: Int, gate: int = 0) -> Vector:
        return self.of_data(at, gate) + self.read(self.sums, at, gate)


def _lstm(step: _Step, h: Pointer, c: Pointer) -> None:
    sums, peepholes = step.sums, step.gates.peepholes

    def peep(*gates: int) -> None:
        with only_if(peepholes.is_present()):
            for at in step.places():
                for gate in gates:
                    factors = step.read(peepholes, at, gate), step.read(c, at)
                    step.place(sums, at, gate).store(
                        step.read(sums, at, gate).plus_product(*factors)
                    )

    peep(0, 2)
    for at in step.places():
        into, forget = (step.gate(0, step.total(at, gate)) for gate in (0, 2))
        kept = either(step.gates.is_coupled > 0, 1 - into, forget) * step.read(c, at)
        (c + at).store(kept.plus_product(into, step.gate(1, step.total(at, 3))))
    peep(1)
    for at in step.places():
        (h + at).store(step.gate(0, step.total(at, 1)) * step.function(2, step.read(c, at)))


def _gru(step: _Step, h: Pointer, spare: Pointer) -> None:
    sums, kind = step.sums, step.variant.kind
    for at in step.places() if kind != UPDATING else ():
        update, reset = (step.gate(0, step.total(at, gate)) for gate in (0, 1))
        (sums + at).store(update)
        (spare + at).store(reset * step.read(h, at) if kind == RESETTING else reset)
    for at in step.places() if kind != RESETTING else ():
        past = step.read(sums, at, 2) + step.read(step.gates.bias, at, 3)
        past = past * step.read(spare, at) if kind == GRU else past
        update, new = step.read(sums, at), step.gate(1, step.of_data(at, 2) + past)
        (h + at).store(((1 - update) * new).plus_product(update, step.read(h, at)))


@Routine.light
def advance(
    variant: Variant, gates: Gates, seen: Pointer, sums: Pointer, h: Pointer, c: Pointer
) -> None:
    """`seen` has the data's sums and `sums` the state's. A GRU keeps its reset state in `c`."""
    step = _Step(variant, gates, seen, sums)
    if variant.kind == RNN:
        for at in step.places():
            (h + at).store(step.gate(0, step.total(at)))
    else:
        (_lstm if variant.kind == LSTM else _gru)(step, h, c)
