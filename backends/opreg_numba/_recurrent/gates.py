"""Turns the sums of one sequence's step into its next state, in whole vectors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opreg.activation import ACT_TYPES
from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, either, loop, only_if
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


class Gates(NamedTuple):
    """What is the same for all steps of one direction.

    Attributes:
        units: The hidden size, rounded up. Each gate has so many numbers.
        bias: That of the data's sums, and then that of the state's. It may be null.
        clip: Holds the limit, which is Inf if there is none.
    """

    units: Size
    bias: Pointer
    peepholes: Pointer
    clip: Pointer
    is_coupled: Size


class _Step:
    """Emits a step in several short loops, whose rounds the processor can overlap."""

    def __init__(self, variant: Variant, gates: Gates, seen: Pointer, sums: Pointer) -> None:
        self.variant, self.gates, self.seen, self.sums = variant, gates, seen, sums
        self.units, self.lanes = gates.units, variant.vectors.lanes
        self._limit = gates.clip.broadcast(self.lanes)

    def places(self, first: int = 0, stop: int | None = None) -> Iterator[Int]:
        """Loop over the vectors of one gate, or of several."""
        end = (first + 1 if stop is None else stop) * self.units
        return loop(first * self.units, end, self.lanes, may_be_empty=False)

    def read(self, start: Pointer, at: Int, gate: int = 0) -> Vector:
        offset: Int = at + gate * self.units
        return (start + offset).load(self.lanes)

    def add_bias(self, count: int, first: int, stop: int) -> None:
        """Add it to some of the `count` gates."""
        with only_if(self.gates.bias.is_present()):
            for at in self.places(first, stop):
                for half, start in enumerate((self.seen, self.sums)):
                    bias = self.read(self.gates.bias, at, half * count)
                    (start + at).store(self.read(start, at) + bias)

    def function(self, number: int, x: Vector) -> Vector:
        formula: Callable[..., Vector] = ACT_TYPES[self.variant.activations[number]].formula
        return formula(vector_math, x, None)

    def gate(self, number: int, total: Vector) -> Vector:
        return self.function(number, total.at_least(-self._limit).at_most(self._limit))

    def total(self, at: Int, gate: int = 0) -> Vector:
        return self.read(self.seen, at, gate) + self.read(self.sums, at, gate)

    def activate(self, number: int, first: int, stop: int) -> None:
        for at in self.places(first, stop):
            (self.sums + at).store(self.gate(number, self.total(at)))


def _lstm(step: _Step, h: Pointer, c: Pointer) -> None:
    sums, peepholes, units = step.sums, step.gates.peepholes, step.units
    step.add_bias(4, 0, 4)
    with only_if(peepholes.is_present()):
        for gate in loop(0, 3 * units, 2 * units):
            for at in step.places():
                factors = step.read(peepholes + gate, at), step.read(c, at)
                (sums + gate + at).store(step.read(sums + gate, at).plus_product(*factors))
    for gate in loop(0, 3 * units, 2 * units):
        for at in step.places():
            (sums + gate + at).store(step.gate(0, step.total(gate + at)))
    for at in step.places():
        into = step.read(sums, at)
        kept = either(step.gates.is_coupled > 0, 1 - into, step.read(sums, at, 2))
        (c + at).store(
            (kept * step.read(c, at)).plus_product(into, step.gate(1, step.total(at, 3)))
        )
    for at in step.places():
        out = Variable(step.total(at, 1))
        with only_if(peepholes.is_present()):
            out.value = out.value.plus_product(step.read(peepholes, at, 1), step.read(c, at))
        (h + at).store(step.gate(0, out.value))
    for at in step.places():
        (h + at).store(step.read(h, at) * step.function(2, step.read(c, at)))


def _blend(step: _Step, h: Pointer, total: Callable[[Int], Vector]) -> None:
    for at in step.places():
        update, new = step.read(step.sums, at), step.gate(1, total(at))
        (h + at).store(((1 - update) * new).plus_product(update, step.read(h, at)))


@Routine.light
def advance(
    variant: Variant, gates: Gates, seen: Pointer, sums: Pointer, h: Pointer, c: Pointer
) -> None:
    """`seen` has the data's sums and `sums` the state's. A GRU keeps its reset state in `c`."""
    step, kind = _Step(variant, gates, seen, sums), variant.kind

    def with_reset(at: Int) -> Vector:
        return step.read(seen, at, 2).plus_product(step.read(sums, at, 1), step.read(sums, at, 2))

    if kind == LSTM:
        _lstm(step, h, c)
    elif kind == GRU:
        step.add_bias(3, 0, 3)
        step.activate(0, 0, 2)
        _blend(step, h, with_reset)
    elif kind == RESETTING:
        step.add_bias(3, 0, 2)
        step.activate(0, 0, 2)
        for at in step.places():
            (c + at).store(step.read(sums, at, 1) * step.read(h, at))
    elif kind == UPDATING:
        step.add_bias(3, 2, 3)
        _blend(step, h, lambda at: step.total(at, 2))
    else:
        step.add_bias(1, 0, 1)
        for at in step.places():
            (h + at).store(step.gate(0, step.total(at)))
