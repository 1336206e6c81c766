"""A task's loop over time.

The data of a stretch of steps is multiplied at once, so that its sums are still in the cache when
the steps need them.
"""

from typing import NamedTuple

from opreg_numba._jit.ir import (
    Index,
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
    select,
)
from opreg_numba._jit.records import Code, Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.copies import fill
from opreg_numba._products.matrix import spans
from opreg_numba._recurrent.gates import Gates
from opreg_numba._recurrent.product import Product, Sharing
from opreg_numba._runtime.launch import Launch
from opreg_numba._target.types import INT32, INT64, Vectors


class _Arrays(NamedTuple):
    every: Pointer
    last_state: Pointer
    last_cell: Pointer
    data: Pointer
    weight: Pointer
    recurrence: Pointer
    bias: Pointer
    lengths: Size
    state: Pointer
    cell: Pointer
    peepholes: Pointer


class Room(NamedTuple):
    """Where a task's buffers lie in scratch.

    Attributes:
        ends: Each sequence's length, in words.
        team: The scratch of the threads that share a product.
    """

    data: Size
    seen: Size
    sums: Size
    state: Size
    cell: Size
    ends: Size
    team: Size


class Layer(NamedTuple):
    """The sizes of a call.

    Attributes:
        advance, finish: The gates after the state's product, and after a second one or else 0.
        team: Shares a product of at least `least_shared` terms of a panel, if it has several tasks.
        time_step, batch_step: The rows of the data from one step, and one sequence, to the next.
        columns: Those of the packed weights, of which `first_columns` are in the first product.
        bias_size: That of one direction.
        no_bias: The address of zeros, if the call has no bias.
        reversed_from: The first direction that runs backward.
        rows, parts: The most sequences in a task, and the tasks for each direction.
        stretch: The steps whose data is multiplied at once.
        length_bytes: Those of one of the `lengths`.
        clip: The bits of a float.
    """

    multiply: Code
    advance: Code
    finish: Code
    lead: Code
    sharing: Sharing
    least_shared: Size
    team: Launch
    room: Room
    length: Size
    batch: Size
    features: Size
    hidden: Size
    ways: Size
    time_step: Size
    batch_step: Size
    units: Size
    width: Size
    columns: Size
    first_columns: Size
    bias_size: Size
    no_bias: Size
    reversed_from: Size
    rows: Size
    parts: Size
    stretch: Size
    length_bytes: Size
    clip: Size
    is_coupled: Size


def _copy(target: Pointer, source: Pointer, count: Int, lanes: int) -> None:
    for at, width in spans(count, lanes):
        (target + at).store((source + at).load(width))


class _Task:
    def __init__(
        self, vectors: Vectors, layer: Layer, arrays: _Arrays, memory: Pointer, index: Int
    ) -> None:
        self.vectors, self.layer, self.arrays, self.memory = vectors, layer, arrays, memory
        self.way, self.first = index // layer.parts, index % layer.parts * layer.rows
        self.rows = minimum(layer.rows, layer.batch - self.first)
        self.ends = Words(Int.of(memory + layer.room.ends))
        self.states = memory + layer.room.state, memory + layer.room.cell

    def _own(self, row: Int) -> Int:
        """Return where a sequence lies in a first or last state."""
        place: Int = (self.way * self.layer.batch + self.first + row) * self.layer.hidden
        return place

    def _line(self, time: Int, row: Int) -> Int:
        line: Int = time * self.layer.time_step + (self.first + row) * self.layer.batch_step
        return line

    def _result(self, time: Int, row: Int) -> Pointer:
        offset: Int = (self._line(time, row) * self.layer.ways + self.way) * self.layer.hidden
        return self.arrays.every + offset

    def _length(self, row: Int) -> Int:
        layer, lengths = self.layer, self.arrays.lengths
        end = Variable(layer.length)
        for element in (INT32, INT64):
            with only_if((lengths > 0) & layer.length_bytes.equals(element.itemsize)):
                end.value = (Pointer.at(lengths, element) + (self.first + row)).integer()
        return maximum(minimum(end.value, layer.length), 0)

    def begin(self) -> Int:
        """Take the first states, clear the results past each end, and return the latest end."""
        layer, longest, zero = self.layer, Variable(Int.of(0)), Vector.full(0, self.vectors)
        for row in loop(self.rows):
            self.ends[row] = end = self._length(row)
            longest.value = maximum(longest.value, end)
            for which in loop(2):
                own = either(which > 0, *self.states[::-1]) + row * layer.units
                given = either(which > 0, self.arrays.cell, self.arrays.state)
                fill(own, layer.units, zero)
                with only_if(given.is_present() & (end > 0)):
                    _copy(own, given + self._own(row), layer.hidden, zero.lanes)
            for time in loop(end, layer.length):
                for at, width in spans(layer.hidden, zero.lanes):
                    (self._result(time, row) + at).store(zero.shuffled(range(width)))
        return longest.value

    def end(self) -> None:
        for row in loop(self.rows):
            for which in loop(select(self.arrays.last_cell.is_present(), 2, 1)):
                own = either(which > 0, *self.states[::-1]) + row * self.layer.units
                last = either(which > 0, self.arrays.last_cell, self.arrays.last_state)
                _copy(last + self._own(row), own, self.layer.hidden, self.vectors.lanes)

    def _multiply(self, product: Product) -> None:
        layer, given = self.layer, Words.on_stack(product)
        is_large = product.rows * product.depth * product.count >= layer.least_shared
        for is_shared in branches(is_large & (layer.team.tasks > 1)):
            if is_shared:
                scratch = self.memory + layer.room.team
                call(layer.lead, layer.team, 0, layer.team.tasks, scratch, given)
            else:
                call(layer.multiply, layer.sharing, given, 0, 0)

    def see(self, start: Int, count: Int, turn: Int) -> None:
        """Multiply the data of some steps."""
        layer, features = self.layer, self.layer.features
        staged = self.memory + layer.room.data
        for step in loop(count):
            for row in loop(self.rows):
                source = self.arrays.data + self._line(start + step, row) * features
                target = staged + (step * self.rows + row) * features
                _copy(target, source, features, self.vectors.lanes)
        weight = self.arrays.weight + self.way * layer.columns * features
        seen, panels = self.memory + layer.room.seen, layer.columns // layer.width
        sizes = count * self.rows, features, panels
        self._multiply(Product(seen, layer.columns, staged, features, weight, *sizes, turn))

    def step(self, gates: Words, time: Int, seen: Pointer, turn: Index) -> None:
        layer, sums = self.layer, self.memory + self.layer.room.sums
        matrix = self.arrays.recurrence + self.way * layer.columns * layer.hidden
        halves = select(layer.finish > 0, 2, 1)
        for half in loop(halves):
            first = half * layer.first_columns
            stop = select(half > 0, layer.columns, layer.first_columns)
            left = either(half > 0, *self.states[::-1]), layer.units
            sizes = self.rows, layer.hidden, (stop - first) // layer.width
            panels = matrix + first * layer.hidden
            self._multiply(Product(sums + first, layer.columns, *left, panels, *sizes, turn))
            for row in loop(self.rows):
                with only_if(time < self.ends[row]):
                    h, c = (each + row * layer.units for each in self.states)
                    own = seen + row * layer.columns, sums + row * layer.columns
                    call(select(half > 0, layer.finish, layer.advance), gates, *own, h, c)
                    with only_if(halves.equals(half + 1)):
                        _copy(self._result(time, row), h, layer.hidden, self.vectors.lanes)


@Routine.light
def run_sequences(
    vectors: Vectors, layer: Layer, arrays: _Arrays, memory: Pointer, index: Int
) -> None:
    # Tasks past the last only make their threads ready for a shared product.
    with only_if(index < layer.ways * layer.parts):
        task = _Task(vectors, layer, arrays, memory, index)
        bias = either(arrays.bias.is_present(), arrays.bias, memory.like(layer.no_bias))
        bias += task.way * layer.bias_size
        peepholes = arrays.peepholes.skip(task.way * 3 * layer.units)
        clip = memory.like(Words.on_stack([layer.clip]).address)
        gates = Words.on_stack(Gates(layer.units, bias, peepholes, clip, layer.is_coupled))
        longest, is_reverse = task.begin(), task.way >= layer.reversed_from
        for done in loop(0, longest, layer.stretch):
            count = minimum(layer.stretch, longest - done)
            start = select(is_reverse, longest - done - count, done)
            task.see(start, count, done // layer.stretch % 2)
            for number in loop(count):
                step = select(is_reverse, count - 1 - number, number)
                seen = memory + (layer.room.seen + step * task.rows * layer.columns)
                task.step(gates, start + step, seen, (done + number) % 2)
        task.end()
