"""Replays the body of a Loop or a Scan for many rounds at once.

That takes a body that is one recording, and whose values keep their shapes. Its blocks then move
by a rule from round to round, which a batch can follow without Python.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array, Rounds, check_fits
from opreg.interop.onnx._engine.host.control import Stretch, check_called_off
from opreg.interop.onnx._engine.imports import looked_into
from opreg.interop.onnx._engine.replay import Arena, Replay, State
from opreg.interop.onnx._engine.sequence import repeated
from opreg.interop.onnx._reading.graphs import constant

_MAX_GUESSED_BYTES = 2**24  # of results for rounds that a condition may yet call off


class Ports(NamedTuple):
    """A body's values, by their roles.

    Attributes:
        carried: Each input that gets an output of the round before, with that output.
        scanned: The inputs that get one row of an array in each round.
        stacked: The outputs that give one.
        is_conditional: Whether the first carried value says if there is another round.
    """

    carried: Sequence[tuple[ir.Value, ir.Value]]
    scanned: Sequence[ir.Value]
    stacked: Sequence[ir.Value]
    is_conditional: bool


def _is_like(one: Any, other: Array) -> bool:
    return isinstance(one, np.ndarray) and (one.shape, one.dtype) == (other.shape, other.dtype)


class _Memory:
    """The blocks of some rounds. A carried value takes turns between two rows of an array."""

    def __init__(self, blocks: list[Any]) -> None:
        self.blocks = blocks
        self.rows: dict[int, Array] = {}
        self.pairs: dict[int, tuple[Array, int]] = {}  # with the row for the even rounds

    def at(self, number: int) -> tuple[Array, ...]:
        for block, rows in self.rows.items():
            self.blocks[block] = rows[number, ...]
        for block, (pair, first) in self.pairs.items():
            self.blocks[block] = pair[(first + number) % 2, ...]
        return (*self.blocks,)

    def rounds(self, count: int, condition: int | None) -> Rounds:
        strides, swings = [0] * len(self.blocks), [0] * len(self.blocks)
        for block, rows in self.rows.items():
            strides[block] = rows.nbytes // len(rows)
        for block, (pair, first) in self.pairs.items():
            swings[block] = pair.nbytes // 2 * (1 - 2 * first)
        return Rounds(count, strides, swings, condition)


def run_rounds(
    replay: Replay,
    state: State,
    arena: Arena,
    ports: Ports,
    arrays: dict[ir.Value, Any],
    scanned: Sequence[Array],
) -> Stretch | None:
    """Run a round for each row of `scanned`, or fewer. Return None if the rounds may differ.

    `arrays` has the first round's inputs, all C-contiguous, for which `state` is prepared.
    """
    memory = _Memory([*replay.blocks(state, arrays, arena)])
    reads, writes, exports = replay.layout.read_blocks, replay.layout.written, dict(state.exports)
    outputs = [*(output for _, output in ports.carried), *ports.stacked]
    moving = {*ports.scanned, *(given for given, output in ports.carried if given is not output)}
    made = [each for each in outputs if each in writes]
    if len(set(made)) < len(made) or not moving.isdisjoint(outputs):
        return None
    # What the steps do not write is the same in every round.
    samples: dict[ir.Value, Any] = {
        each: exports[each](memory.blocks) if each in exports else arrays.get(each, constant(each))
        for each in outputs
    }
    for given, output in ports.carried:
        if not _is_like(sample := samples[output], arrays[given]):
            return None
        if output in writes:
            (pair := np.empty((2, *sample.shape), sample.dtype))[0] = arrays[given]
            memory.pairs[writes[output]] = pair, 1
            if given in reads:
                memory.pairs[reads[given]] = pair, 0
        elif sample.tobytes() == arrays[given].tobytes():
            moving.discard(given)
        else:
            return None
    is_stackable = all(isinstance(samples[each], np.ndarray) for each in ports.stacked)
    if not (is_stackable and moving.isdisjoint(looked_into(replay.recording.readings))):
        return None

    count, row_bytes = len(scanned[0]), sum(samples[each].nbytes for each in ports.stacked)
    condition = writes.get(outputs[0]) if ports.is_conditional else None
    if condition is not None:
        if samples[outputs[0]].dtype != bool:
            return None
        count = min(count, _MAX_GUESSED_BYTES // (row_bytes + 1) + 1)
    check_fits(count * row_bytes)
    stacks = [np.empty((count, *samples[v].shape), samples[v].dtype) for v in ports.stacked]
    for value, stack in zip(ports.stacked, stacks, strict=True):
        if value in writes:
            memory.rows[writes[value]] = stack
        else:
            stack[...] = samples[value]
    for value, rows in zip(ports.scanned, scanned, strict=True):
        if value in reads:
            memory.rows[reads[value]] = np.ascontiguousarray(rows[:count])

    done = _run(state, memory, count, condition)
    last = memory.at(done - 1)
    carried = [last[writes[v]] if v in writes else samples[v] for _, v in ports.carried]
    return Stretch(done, carried, [stack[:done] for stack in stacks])


def _run(state: State, memory: _Memory, count: int, condition: int | None) -> int:
    """Return how many rounds ran. Python takes those that compiled code has left."""
    rounds = memory.rounds(count, condition)
    done = repeated(state.parts, memory.at(0), rounds, memory.rows)
    blocks = memory.at(max(done - 1, 0))
    while done < count and (condition is None or not done or blocks[condition]):
        check_called_off()
        blocks = memory.at(done)
        for part in state.parts:
            part.run(blocks)
        done += 1
    return done
