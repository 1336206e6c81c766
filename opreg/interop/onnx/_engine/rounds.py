"""Replays the body of a Loop or a Scan for many rounds at once.

That takes a body that is one recording, and whose values keep their shapes. Its blocks then move
by a rule from round to round, which a batch can follow without Python.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import Array, Batch, Rounds, check_fits
from opreg.interop.onnx._engine.host.control import Stretch, check_called_off
from opreg.interop.onnx._engine.imports import looked_into
from opreg.interop.onnx._engine.replay import Arena, Replay, State
from opreg.interop.onnx._lowering.tensor import is_numeric
from opreg.interop.onnx._reading.graphs import constant

_MAX_BYTES = 2**24  # for the rows of one stretch, unless they are all sure to be results
_ROUNDS_IN_PYTHON = 64  # before a batch that has left one is asked again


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


def _rows_like(sample: Array, count: int) -> Array:
    check_fits(count * sample.nbytes)
    return np.empty((count, *sample.shape), sample.dtype)


class _Memory:
    """The blocks of some rounds. A carried value takes turns between two rows of an array."""

    def __init__(self, blocks: list[Any]) -> None:
        self.blocks = blocks
        self.rows: dict[int, Array] = {}
        self.pairs: dict[int, tuple[Array, int]] = {}  # with the row for the even rounds

    def carry(self, read: int | None, written: int, first: Array, kept_rounds: int) -> None:
        """Make each round read from one block what the last has written to another."""
        rows = _rows_like(first, max(kept_rounds + 1, 2))
        rows[0] = first
        for block, start in ((read, 0), (written, 1)):
            if block is not None and kept_rounds:
                self.rows[block] = rows[start:]
            elif block is not None:
                self.pairs[block] = rows, start

    def at(self, number: int) -> tuple[Array, ...]:
        for block, rows in self.rows.items():
            self.blocks[block] = rows[number, ...]
        for block, (pair, first) in self.pairs.items():
            self.blocks[block] = pair[(first + number) % 2, ...]
        return (*self.blocks,)

    def rounds(self, start: int, stop: int, condition: int | None) -> Rounds:
        strides, swings = [0] * len(self.blocks), [0] * len(self.blocks)
        for block, rows in self.rows.items():
            strides[block] = rows.nbytes // len(rows)
        for block, (pair, first) in self.pairs.items():
            swings[block] = pair.nbytes // 2 * (-1) ** (first + start)
        return Rounds(stop - start, strides, swings, condition)


def _samples(
    replay: Replay, state: State, ports: Ports, arrays: dict[ir.Value, Any], blocks: list[Any]
) -> dict[ir.Value, Array] | None:
    """Return an array like each output, or None if the rounds may differ.

    For an output that no step writes, it is what every round gives.
    """
    writes, exports = replay.layout.written, dict(state.exports)
    outputs = [*(output for _, output in ports.carried), *ports.stacked]
    moving = {*ports.scanned, *(given for given, output in ports.carried if given is not output)}
    made = [each for _, each in ports.carried if each in writes]
    if len(set(made)) < len(made) or not moving.isdisjoint(outputs):
        return None
    samples: dict[ir.Value, Any] = {
        each: exports[each](blocks) if each in exports else arrays.get(each, constant(each))
        for each in outputs
    }
    if not all(map(is_numeric, samples.values())):
        return None
    for given, output in ports.carried:
        first, later = arrays[given], samples[output]
        if (first.shape, first.dtype) != (later.shape, later.dtype):
            return None
        if output not in writes:
            if first.tobytes() != later.tobytes():
                return None
            moving.discard(given)
    is_plain = not ports.is_conditional or samples[outputs[0]].dtype == bool
    return (
        samples if is_plain and moving.isdisjoint(looked_into(replay.recording.readings)) else None
    )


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
    blocks = [*replay.blocks(state, arrays, arena)]
    if (samples := _samples(replay, state, ports, arrays, blocks)) is None:
        return None
    reads, writes, memory = replay.layout.read_blocks, replay.layout.written, _Memory(blocks)
    condition = writes.get(ports.carried[0][1]) if ports.is_conditional else None
    # What a guard reads is kept from every round.
    guarded = {guard.block for guard in state.guards}
    fresh = guarded.intersection(block for block, _ in state.fresh)
    carried = [
        (reads.get(given), writes[v], arrays[given]) for given, v in ports.carried if v in writes
    ]
    kept = [*(blocks[block] for block in fresh), *(x for read, _, x in carried if read in guarded)]
    stacked, count = [samples[each] for each in ports.stacked], len(scanned[0])
    if guessed := sum(each.nbytes for each in kept + stacked * (condition is not None)):
        count = min(count, _MAX_BYTES // guessed + 1)

    lasting = guarded | {writes[each] for each in ports.stacked if each in writes}
    for read, written, first in carried:
        memory.carry(read, written, first, count if read in guarded or written in lasting else 0)
    stacks = []
    for value, sample in zip(ports.stacked, stacked, strict=True):
        stack = _rows_like(sample, count)
        if value in writes:  # a carried value has its rows already
            stack = memory.rows.setdefault(writes[value], stack)
        else:
            stack[...] = sample
        stacks.append(stack)
    memory.rows |= {block: _rows_like(blocks[block], count) for block in fresh - memory.rows.keys()}
    for value, rows in zip(ports.scanned, scanned, strict=True):
        if value in reads:
            memory.rows[reads[value]] = np.ascontiguousarray(rows[:count])

    done, last = _run(state.parts, memory, count, condition)
    for guard in state.guards:
        if guard.block in memory.rows:
            guard.check_rounds(last, memory.rows[guard.block][:done])
        else:
            guard.check(last)
    results = [last[writes[v]] if v in writes else samples[v] for _, v in ports.carried]
    return Stretch(done, results, [stack[:done] for stack in stacks])


def _run(
    parts: Sequence[Batch], memory: _Memory, count: int, condition: int | None
) -> tuple[int, tuple[Array, ...]]:
    """Return how many rounds ran, and the last one's blocks. Python takes what a batch leaves."""
    done, resumed = 0, 0 if len(parts) == 1 else count
    while True:
        check_called_off()
        blocks, repeated = memory.at(done), 0
        if done >= resumed:
            repeated = parts[0].repeat(blocks, memory.rounds(done, count, condition))
            resumed = done if repeated else done + _ROUNDS_IN_PYTHON
        if repeated:
            blocks = memory.at(done + repeated - 1)
        else:
            for part in parts:
                part.run(blocks)
        done += repeated or 1
        if done == count or (condition is not None and not blocks[condition]):
            return done, blocks
