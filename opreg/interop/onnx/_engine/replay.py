"""Runs a recording, at any size that passes the checks on its tape."""

import functools
from array import array
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from opreg.extend import (
    Array,
    Batch,
    PlanCache,
    aligned_bytes,
    fewer_collections,
    is_tracing,
    registry,
)
from opreg.interop.onnx._engine.guards import Guard
from opreg.interop.onnx._engine.imports import read
from opreg.interop.onnx._engine.layout import Finder, Layout, Maker
from opreg.interop.onnx._engine.plans import Families, Packed, usual_size
from opreg.interop.onnx._engine.recording import Recording
from opreg.interop.onnx._engine.sequence import Layer, link
from opreg.interop.onnx._lowering.recorder import Step

_MAX_LINKS = 16  # of one recording
# Memory goes back after so many runs in a row that needed less than this share of it.
_SPARE_RUNS, _SPARE_SHARE, _MIN_SPARE_BYTES = 16, 1 / 4, 2**22


@dataclass
class _Choice:
    """The plans for one set of usual sizes, and the parts that last ran on them."""

    layers: list[Layer]
    parts: list[Batch] | None = None


class State:
    """What a replay keeps on one arena. All but its caches is for the sizes of its last run."""

    parts: list[Batch]
    guards: list[Guard]
    nbytes: int
    blocks: list[Any]
    fresh: list[tuple[int, Maker]]
    exports: list[tuple[ir.Value, Finder]]

    def __init__(self) -> None:
        self.made_for: tuple[list[int], bool] | None = None
        self.choices: PlanCache[_Choice] = PlanCache(_MAX_LINKS)
        self.links: PlanCache[list[Batch]] = PlanCache(_MAX_LINKS)


class Arena:
    """The memory for the buffers of one run at a time, and each replay's state for that run."""

    def __init__(self) -> None:
        self.memory, self._needed, self._spare_runs = aligned_bytes(0), 0, 0
        self.states: WeakKeyDictionary[Replay, State] = WeakKeyDictionary()

    def reserve(self, nbytes: int) -> Array:
        if nbytes > self._needed:
            self._needed = nbytes
        if nbytes > len(self.memory):
            self.memory = aligned_bytes(0)  # so that the old and the new are never held at once
            self.memory = aligned_bytes(nbytes)
        return self.memory

    def end_run(self) -> None:
        """Give back what one large run took, once the runs have been much smaller for a while."""
        is_spare = _MIN_SPARE_BYTES < len(self.memory) > self._needed / _SPARE_SHARE
        self._needed, self._spare_runs = 0, (self._spare_runs + 1) * is_spare
        if self._spare_runs >= _SPARE_RUNS:
            self.memory = aligned_bytes(0)


class Replay:
    """A recording with its buffers placed. Its kernels are chosen as the sizes call for them.

    Args:
        has_open_axes: Whether the model's inputs have any. Kernels are then chosen for the usual
            size of each, and not by the operators' own rules.
    """

    def __init__(self, recording: Recording, families: Families, has_open_axes: bool) -> None:
        self.recording, self.registry = recording, registry()
        self._families, self._has_open_axes, formulas = families, has_open_axes, recording.formulas
        self.layout, self._tape = Layout(recording), formulas.tape
        self._open = [n for n in range(len(formulas.inputs)) if formulas.open_inputs >> n & 1]
        self._packed: set[Packed] = set()

    def _layers(self, inputs: Sequence[int]) -> list[Layer]:
        """Return the plans of each different step, for inputs of the tape such as these."""
        usual, layers = [*inputs], []
        for number in self._open:
            usual[number] = usual_size(inputs[number])
        guess = self._tape.guess(usual)
        for form, slots, step in self.layout.forms:
            has_choice = self.registry.operators[form.operator].typical is not None
            is_expected = has_choice and (self._has_open_axes or not slots)
            expected = [guess[slot] for slot in slots] if is_expected else None
            layers.append(Layer(self._families.of(form, expected), slots, step))
        return layers

    def choices(self) -> list[tuple[Step, Callable[[], Any]]]:
        """Pair each step with a function that gives its `Chosen`, at the sizes of the recording."""
        inputs = self.recording.formulas.inputs
        values = self._tape.guess(inputs)
        choosers = [
            functools.cache(functools.partial(each.family.chosen, [values[n] for n in each.slots]))
            for each in self._layers(inputs)
        ]
        return [(placed.step, choosers[placed.layer]) for placed in self.layout.steps]

    def prepared(self, arrays: MutableMapping[ir.Value, Any], arena: Arena) -> State | None:
        """Get ready to run on these arrays, or return None if the recording does not suit them."""
        if (inputs := read(self.recording.readings, arrays)) is None:
            return None
        state, wanted = arena.states.get(self), (inputs, is_tracing())
        if state is None or state.made_for != wanted:
            if (values := self._tape.run(inputs)) is None:
                return None
            state, layout = state or arena.states.setdefault(self, State()), self.layout
            state.made_for = None
            state.parts, state.nbytes = self._parts(state, values, *wanted), values[layout.nbytes]
            state.blocks = layout.determined_blocks(values)
            state.exports, state.fresh = layout.exports(values, state.blocks)
            state.guards = [Guard(placed, values) for placed in layout.guarded]
            state.made_for = wanted
        return state

    def _parts(
        self, state: State, values: "array[int]", inputs: list[int], is_traced: bool
    ) -> list[Batch]:
        """Return the parts of a run, resized. Most often they are those of the last run."""
        kind: Hashable = (is_traced, *[usual_size(inputs[number]) for number in self._open])
        if (choice := state.choices.get(kind)) is None:
            state.choices.put(kind, choice := _Choice(self._layers(inputs)), 0)
        if choice.parts is not None and all(part.resize(values) for part in choice.parts):
            return choice.parts
        with fewer_collections():
            patterns = [(layer, layer.match(values)[0]) for layer in choice.layers]
            key = (
                kind,
                *[each if layer.may_join(each, values) else None for layer, each in patterns],
            )
            if (parts := state.links.get(key)) is None:
                parts = link(self.layout.steps, choice.layers, values, self._packed, is_traced)
                state.links.put(key, parts, 0)
        choice.parts, fits = parts, all(part.resize(values) for part in parts)
        assert fits  # as the patterns were chosen for these values
        return parts

    def blocks(
        self, state: State, arrays: MutableMapping[ir.Value, Any], arena: Arena
    ) -> tuple[Array, ...]:
        """Return the memory for one run."""
        given = state.blocks.copy()
        given[0] = arena.reserve(state.nbytes)
        for block, value, arranged in self.layout.imports:
            content = arrays[value]
            given[block] = np.ascontiguousarray(arranged(content) if arranged else content)
        for block, make in state.fresh:
            given[block] = make()
        return (*given,)

    def run(self, state: State, arrays: MutableMapping[ir.Value, Any], arena: Arena) -> None:
        """Read the imports from `arrays`, and add the exports to it."""
        blocks = self.blocks(state, arrays, arena)
        for part in state.parts:
            part.run(blocks)
        for guard in state.guards:
            guard.check(blocks)
        for value, find in state.exports:
            arrays[value] = find(blocks)
