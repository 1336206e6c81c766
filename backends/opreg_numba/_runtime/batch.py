"""Runs several jobs in one call from Python, as the small layers of a network need.

After a layer has swept the caches, returning to the interpreter costs tens of microseconds. A new
size takes one more call, which runs each job's tape and fills in its records.
"""

import functools
from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from opreg.extend import Array, Call, Place, Rounds
from opreg.sizes import Template
from opreg_numba._jit.ir import (
    Int,
    Pointer,
    Variable,
    Words,
    branches,
    call,
    loop,
    maximum,
    only_if,
    repeat,
    select,
)
from opreg_numba._jit.records import Code, Size, Table, each, is_present, read
from opreg_numba._jit.routine import Routine
from opreg_numba._jit.storing import Blueprint, Stored
from opreg_numba._runtime import scratch, threads
from opreg_numba._runtime.launch import (
    MAX_OPERANDS,
    SLICE_CYCLES,
    Launch,
    data_of,
    item_of,
    lead_on,
)
from opreg_numba._runtime.resizing import fill, run_tape
from opreg_numba._target.types import UINT8

# A helper falls asleep when it finds nothing to do for about this long, and only Python wakes it.
_MAX_SOLO_CYCLES = 200_000
_MAX_ROUND_CYCLES = 1_000_000  # beside which Python's share of a round does not count
_CONSTANT = -1  # in place of a block's number, beside the id of an array or else 0


class _Pause(IntEnum):
    """Why compiled code hands a call to Python. It returns the call's number times 4, plus this."""

    NOT_BEGUN = 0
    FLAGGED = 1
    TOO_LONG = 2


class _Source(NamedTuple):
    """One of the different jobs, and the tape that its sizes come from.

    Attributes:
        inputs: The slots of the tape's inputs, among the run's values.
        blueprint: Null if the job's records are the same at every size.
    """

    steps: Size
    step_words: Size
    start: Table
    slots: Size
    inputs: Table
    input_count: Size
    blueprint: Blueprint


class _Tables(NamedTuple):
    """A batch as compiled code reads it.

    Attributes:
        launches: The address of each source's `Launch`.
        rows: For each call, where its words start in `operands`: its source's number, the number
            of its operands, and two for each of those, which are a `Place` or a constant.
        spare: Room for the slots and the inputs of any tape.
        needs: Receives the most scratch bytes and threads of any job, and the most cycles.
    """

    run_tape: Code
    fill: Code
    lead: Code
    sources: list[_Source]
    source_count: Size
    launches: Words
    rows: Table
    operands: Table
    count: Size
    spare: Words
    needs: Words


@Routine.plain
def _resize(_: None, tables: _Tables, values: Words, memory: Int, room: Int) -> Int:
    """Return the bytes that the records take, or -1 if a tape refuses. Fill as many as fit."""
    used, number, own = Variable(Int.of(0)), Variable(Int.of(0)), tables.spare
    tables.needs[0] = tables.needs[1] = tables.needs[2] = 0
    for source in each(tables.sources, tables.source_count):
        with only_if(used.value >= 0):
            inputs = own + source.slots
            for slot in loop(source.slots):
                own[slot] = source.start[slot]
            for index in loop(source.input_count):
                inputs[index] = values[source.inputs[index]]
            passes = call(tables.run_tape, source.steps, source.step_words, inputs, own) > 0
            with only_if(passes & is_present(source.blueprint)):
                start = memory + used.value
                used.value += own[source.blueprint.nbytes]
                with only_if(used.value <= room):
                    tables.launches[number.value] = call(tables.fill, source.blueprint, own, start)
            with only_if(passes & (used.value <= room)):
                launch = read(Launch, tables.launches[number.value])
                tables.needs[0] = maximum(tables.needs[0], launch.scratch_bytes * launch.threads)
                tables.needs[1] = maximum(tables.needs[1], launch.threads)
                tables.needs[2] = maximum(tables.needs[2], launch.cycles)
            used.value = select(passes, used.value, -1)
        number.value += 1
    return used.value


@Routine.plain
def _lead_all(
    _: None, tables: _Tables, first: Int, values: Words, blocks: Words, memory: Int, shifts: Words
) -> Int:
    """Run the calls from `first` on, until Python has something to do.

    `shifts` is null, or has the bytes by which each block is moved.
    """
    number, pause = Variable(first), Variable(Int.of(_Pause.NOT_BEGUN))
    spent, solo = Variable(Int.of(0)), Variable(Int.of(0))
    addresses = Words.on_stack([0] * MAX_OPERANDS)
    for again in repeat():
        row = tables.operands + tables.rows[number.value]
        launch = read(Launch, tables.launches[row[0]])
        spent.value += launch.cycles
        is_late = (launch.threads > 1) & (solo.value > _MAX_SOLO_CYCLES)
        pause.value = select(launch.cycles > SLICE_CYCLES, _Pause.TOO_LONG, pause.value)
        with only_if(~is_late & (spent.value <= SLICE_CYCLES)):
            _find_operands(row, values, blocks, shifts, addresses)
            is_done = call(tables.lead, launch, 0, launch.tasks, memory, addresses).equals(0)
            solo.value = select(launch.threads > 1, 0, solo.value + launch.cycles)
            pause.value = select(is_done, pause.value, _Pause.FLAGGED)
            number.value += select(is_done, 1, 0)
            again.value = select(is_done & (number.value < tables.count), 1, 0)
    return number.value * 4 + pause.value


def _find_operands(
    row: Words, values: Words, blocks: Words, shifts: Words, addresses: Words
) -> None:
    for index in loop(MAX_OPERANDS):
        addresses[index] = 0
    for index in loop(row[1]):
        block, word = row[2 * index + 2], row[2 * index + 3]
        for is_placed in branches(block >= 0):
            if is_placed:
                addresses[index] = data_of(item_of(blocks, block)) + values[word]
                with only_if(shifts.address > 0):
                    addresses[index] += shifts[block]
            else:
                with only_if(word > 0):
                    addresses[index] = data_of(word)


class _Loop(NamedTuple):
    """`Rounds` as compiled code reads it. A `condition` of -1 stands for none."""

    lead_all: Code
    most: Size
    condition: Size
    block_count: Size
    strides: Table
    swings: Table
    shifts: Size


@Routine.plain
def _repeat(
    _: None, tables: _Tables, rounds: _Loop, values: Words, blocks: Words, memory: Int
) -> Int:
    """Return the rounds that were finished. One that Python has a part in is given up."""
    done, shifts = Variable(Int.of(0)), Words(rounds.shifts)
    for again in repeat():
        for at in loop(rounds.block_count):
            shifts[at] = done.value * rounds.strides[at] + done.value % 2 * rounds.swings[at]
        outcome = call(rounds.lead_all, tables, 0, values, blocks, memory, shifts)
        with only_if(outcome.equals(4 * tables.count)):
            done.value += 1
            again.value = rounds.most - done.value
            with only_if(rounds.condition >= 0):
                flag = data_of(item_of(blocks, rounds.condition)) + shifts[rounds.condition]
                again.value = select(Pointer.at(flag, UINT8).byte() > 0, again.value, 0)
    return done.value


_resizer, _leader, _repeater = (
    functools.cache(each.function) for each in (_resize, _lead_all, _repeat)
)


def _address(words: "array[int]") -> Any:
    return words.buffer_info()[0]


class _Member(NamedTuple):
    op: Any
    call: Call
    operands: Sequence[Any]


class Batch:
    """Calls of Ops whose usual work is one job."""

    def __init__(self) -> None:
        self._members: list[_Member] = []  # they also keep the rows valid
        self._numbers: dict[tuple[object, ...], int] = {}
        self._sources: list[_Source] = []
        self._launches, self._rows, self._operands = array("q"), array("q"), array("q")
        self._needs, self._memory = array("q", [0, 0, 0]), array("q")
        self._tables: Stored | None = None
        # The Ops that Python has had to run at these sizes. Calls of other sizes may share an Op.
        self._sized: dict[tuple[int, ...], Any] = {}

    def add(self, op: Any, job: Any, call: Call, operands: Sequence[Any]) -> None:
        """Append a call of an Op, which runs this job on these operands."""
        if (key := (job, *call.inputs)) not in self._numbers:
            self._numbers[key], tape = len(self._sources), call.tape
            self._launches.append(0 if job.is_open else job.record.address)
            blueprint: Any = job.record.stored.address if job.is_open else 0
            tables = *tape.steps.buffer_info(), *tape.start.buffer_info()
            self._sources.append(_Source(*tables, (*call.inputs,), len(call.inputs), blueprint))
        self._members.append(_Member(op, call, operands))
        self._rows.append(len(self._operands))
        self._operands.extend((self._numbers[key], len(operands)))
        for one in operands:
            is_placed = type(one) is Place
            self._operands.extend(one if is_placed else (_CONSTANT, 0 if one is None else id(one)))

    def _stored(self) -> Stored:
        room = max(source.slots + source.input_count for source in self._sources)
        self._spare = array("q", [0]) * (room + 1)
        tables = _Tables(
            run_tape=run_tape.compile(),
            fill=fill.compile(),
            lead=lead_on.compile(),
            sources=self._sources,
            source_count=len(self._sources),
            launches=_address(self._launches),
            rows=_address(self._rows),
            operands=_address(self._operands),
            count=len(self._rows),
            spare=_address(self._spare),
            needs=_address(self._needs),
        )
        return Stored(tables)

    def resize(self, values: "array[int]") -> bool:
        self._tables = tables = self._tables or self._stored()
        self._values = values
        self._sized.clear()
        while True:
            address, words = self._memory.buffer_info()
            nbytes = _resizer()(tables.address, values.buffer_info()[0], address, 8 * words)
            if nbytes <= 8 * words:
                return nbytes >= 0
            self._memory = array("q", bytes(2 * nbytes))

    def run(self, blocks: tuple[Array, ...]) -> None:
        assert self._tables is not None
        (nbytes, count, _), number, lead_all = self._needs, 0, _leader()
        tables, values = self._tables.address, self._values.buffer_info()[0]
        while number < len(self._rows):
            block = scratch.take(nbytes)
            if count > 1:
                threads.wake(count - 1)
            outcome = lead_all(tables, number, values, id(blocks), block.address, 0)
            scratch.give_back(block)
            number, pause = divmod(outcome, 4)
            if pause:
                self._finish(number, blocks, pause == _Pause.FLAGGED)
                number += 1

    def repeat(self, blocks: tuple[Array, ...], rounds: Rounds) -> int:
        assert self._tables is not None
        (nbytes, count, cycles), condition = self._needs, rounds.condition
        if count > 1 or cycles > _MAX_ROUND_CYCLES:
            return 0
        most = min(rounds.most, SLICE_CYCLES // (cycles * len(self._rows) + 1) + 1)
        tables = [array("q", each) for each in (rounds.strides, rounds.swings, rounds.strides)]
        counts = most, -1 if condition is None else condition, len(blocks)
        record = array("q", _Loop(_lead_all.compile(), *counts, *map(_address, tables)))
        block, places = scratch.take(nbytes), (_address(record), _address(self._values))
        done = _repeater()(self._tables.address, *places, id(blocks), block.address)
        scratch.give_back(block)
        return done

    def _finish(self, number: int, blocks: tuple[Array, ...], is_flagged: bool) -> None:
        """Mend a call that has set a flag, or run a long one in slices."""
        op, call, operands = self._members[number]
        if (key := (id(op), *call.inputs)) not in self._sized:
            own = call.tape.run([self._values[slot] for slot in call.inputs])
            assert own is not None
            self._sized[key] = Template(op).at(own)

        def found(one: Any) -> Any:
            if type(one) is not Place:
                return one
            return blocks[one.block].reshape(-1).view(np.uint8)[self._values[one.offset] :]

        arguments = [*map(found, call.arguments)]
        if is_flagged:
            self._sized[key].mend(arguments, (*map(found, operands),))
        else:
            self._sized[key].compute(*arguments)
