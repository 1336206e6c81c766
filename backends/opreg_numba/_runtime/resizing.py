"""The compiled work of a new size: runs a plan's tape, and fills in its records."""

import functools
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from opreg.sizes import Code as Step
from opreg.sizes import Resizable, Tape
from opreg_numba._jit.ir import (
    Int,
    Variable,
    Words,
    branches,
    loop,
    maximum,
    minimum,
    only_if,
    repeat,
    select,
)
from opreg_numba._jit.routine import Routine
from opreg_numba._jit.storing import Blueprint, Stored

_STEP_WORDS, _WORD = 4, array("q", [0])


def _magnitude(number: Int) -> Int:
    return maximum(number, 0 - number)


def _rounded_down(left: Int, right: Int) -> Int:
    """Divide as Python does. A check on the tape has ruled out a divisor of 0."""
    is_negative = ((left < 0) & (right > 0)) | ((left > 0) & (right < 0))
    rounding = select(is_negative, _magnitude(right) - 1, 0)
    quotient = (_magnitude(left) + rounding) // _magnitude(right)
    return select(is_negative, 0 - quotient, quotient)


def _result(code: Int, left: Int, right: Int) -> Int:
    """Do a step of arithmetic. A product that would overflow gives the tape's limit."""
    result = Variable(Int.of(0))
    for step, value in (
        (Step.ADD, left + right),
        (Step.SUBTRACT, left - right),
        (Step.MULTIPLY, left * right),
        (Step.SMALLER, minimum(left, right)),
        (Step.LARGER, maximum(left, right)),
    ):
        result.value = select(code.equals(step), value, result.value)
    with only_if(code.equals(Step.DIVIDE) | code.equals(Step.REMAINDER)):
        quotient = _rounded_down(left, right)
        result.value = select(code.equals(Step.DIVIDE), quotient, left - quotient * right)
    a, b = _magnitude(left), _magnitude(right)
    with only_if(code.equals(Step.MULTIPLY) & ((a | b) >= 2**31) & (b > 0)):
        result.value = select(a > Int.of(Tape.LIMIT) // b, Tape.LIMIT, result.value)
    return result.value


@Routine.plain
def run_tape(_: None, steps: Words, words: Int, inputs: Words, values: Words) -> Int:
    """Return 1 if every check passes."""
    at, passes = Variable(Int.of(0)), Variable(Int.of(1))
    with only_if(words > 0):
        for again in repeat():
            code, slot, first, second = (steps[at.value + n] for n in range(_STEP_WORDS))
            for is_input in branches(code.equals(Step.INPUT)):
                if is_input:
                    values[slot] = inputs[first]
                else:
                    passes.value = _step(code, values, slot, values[first], values[second])
            at.value += _STEP_WORDS
            again.value = select(at.value < words, passes.value, 0)
    return passes.value


def _step(code: Int, values: Words, slot: Int, left: Int, right: Int) -> Int:
    passes = Variable(Int.of(0))
    for is_check in branches(code >= Step.IS_LESS):
        if is_check:
            holds = code.equals(Step.IS_LESS) & (left < right)
            holds |= code.equals(Step.IS_AT_MOST) & (left <= right)
            holds |= code.equals(Step.IS_EQUAL) & left.equals(right)
            holds |= code.equals(Step.IS_UNEQUAL) & ~left.equals(right)
        else:
            values[slot] = result = _result(code, left, right)
            holds = _magnitude(result) < Tape.LIMIT
        passes.value = select(holds, 1, 0)
    return passes.value


@Routine.plain
def fill(_: None, blueprint: Blueprint, values: Words, memory: Words) -> Int:
    """Lay out a blueprint's records and tables, and return the address of the outermost."""
    for index in loop(blueprint.word_count):
        memory[index] = blueprint.words[index]
    for pair in loop(0, 2 * blueprint.fill_count, 2):
        memory[blueprint.fills[pair]] = values[blueprint.fills[pair + 1]]
    for index in loop(blueprint.link_count):
        memory[blueprint.links[index]] += memory.address
    at = Variable(Int.of(0))
    for _lattice in loop(blueprint.lattice_count):
        fields = blueprint.lattices + at.value
        table, done = Words(memory.address + values[fields[0]]), Variable(Int.of(1))
        with only_if(values[fields[1]] > 0):
            table[0] = values[fields[2]]
            for pair in loop(4, 4 + 2 * fields[3], 2):  # repeats what the faster axes have made
                total, step = done.value * values[fields[pair]], values[fields[pair + 1]]
                for index in loop(done.value, total):
                    table[index] = table[index - done.value] + step
                done.value = total
        at.value += 4 + 2 * fields[3]
    root: Int = memory.address + blueprint.root
    return root


_run_tape, _fill = functools.cache(run_tape.function), functools.cache(fill.function)


def run_compiled(tape: Tape, inputs: Sequence[int], values: "array[int]") -> bool:
    given = array("q", inputs)
    places = given.buffer_info()[0], values.buffer_info()[0]
    return bool(_run_tape()(*tape.steps.buffer_info(), *places))


class Filled(NamedTuple):
    """The records for one size, at `address`, and what keeps them and their parts alive."""

    address: int
    memory: "array[int]"
    stored: Stored


class OpenRecord(Resizable):
    """A record that holds open sizes. In the Op for one size, a `Filled` takes its place."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        _run_tape(), _fill()  # so that no later size waits for the compiler
        Tape.runner = run_compiled

    def resized(self, values: "array[int]") -> Filled:
        stored = self.stored
        memory = _WORD * (values[stored.blueprint_bytes] // 8)
        address = _fill()(stored.address, values.buffer_info()[0], memory.buffer_info()[0])
        return Filled(address, memory, stored)
