"""Runs a recording: a flat list of prepared calls, on buffers that are used again and again."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Container, MutableMapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from opreg.extend import Array, Call, CallSequence, Plan, check_fits, naming, registry
from opreg.interop.onnx._engine.plans import Plans, pack
from opreg.interop.onnx._engine.recording import Recording
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._lowering.tensor import Buffer, Tensor
from opreg.interop.onnx._reading.graphs import label, naming_node

_ALIGNMENT = 64  # a cache line, and the widest vector
_STEP_BYTES = 4096  # about what the Python objects of one step take


class _Block:
    """A block of memory, as the gaps between its buffers.

    A buffer takes the lowest gap that holds it. So a network keeps coming back to the same few
    megabytes, which are likely to be in cache still.

    Attributes:
        size: The most that it has had to hold.
    """

    def __init__(self) -> None:
        self.size = 0
        self._edges = [0]  # the start and end of each gap, and then the start of the free end

    def take(self, nbytes: int) -> int:
        edges, at = self._edges, 0
        while at + 1 < len(edges) and edges[at + 1] - edges[at] < nbytes:
            at += 2
        start = edges[at]
        self.flip(start, start + nbytes)
        self.size = max(self.size, start + nbytes)
        return start

    def flip(self, *ends: int) -> None:
        """Turn a free stretch into a taken one, or back: each end stops or starts being an edge."""
        for end in ends:
            if end in self._edges:
                self._edges.remove(end)
            else:
                bisect.insort(self._edges, end)


def _place_buffers(
    steps: Sequence[Step], exported: Container[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Return the offset in bytes of each buffer that lives only inside the steps, and the total."""
    last_reads = {t.buffer: index for index, step in enumerate(steps) for t in step.inputs.values()}
    offsets: dict[Buffer, int] = {}
    block, expiring = _Block(), defaultdict(list)
    for index, step in enumerate(steps):
        for buffer in [each.buffer for each in step.outputs if each.buffer not in exported]:
            nbytes = -(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT
            offsets[buffer] = block.take(nbytes)
            expiring[last_reads.get(buffer, index)].append((offsets[buffer], nbytes))
        for start, nbytes in expiring.pop(index, ()):
            block.flip(start, start + nbytes)
    return offsets, block.size


def _aligned_bytes(count: int) -> Array:
    check_fits(count + _ALIGNMENT)
    memory = np.empty(count + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + count]


class _Slot(NamedTuple):
    """An argument that is another array in each run: a part of an import or of an export."""

    arguments: list[Any]
    position: int
    buffer: Buffer
    elements: slice
    shape: tuple[int, ...]


class _Placed(NamedTuple):
    """A replay's calls on one arena. A guard comes before each of the stretches but the first.

    Attributes:
        several: For each call of several outputs, its arguments and the list of those outputs.
    """

    calls: list[Call]
    stretches: list[CallSequence]
    slots: list[_Slot]
    several: list[tuple[list[Any], list[Any]]]


class Arena:
    """The memory for the buffers of one run at a time, and each replay's calls on that memory."""

    def __init__(self) -> None:
        self.memory = _aligned_bytes(0)
        self.calls: WeakKeyDictionary[Replay, _Placed] = WeakKeyDictionary()

    def reserve(self, nbytes: int) -> None:
        if nbytes > len(self.memory):
            self.calls.clear()
            self.memory = _aligned_bytes(0)  # so that the old and the new are never held at once
            self.memory = _aligned_bytes(nbytes)


class Replay:
    """A recording with its kernels chosen, its constants packed and its buffers placed.

    Attributes:
        nbytes: Roughly the memory that it keeps for itself.
    """

    def __init__(self, recording: Recording, plans: Plans) -> None:
        self.recording, self.registry = recording, registry()
        made: dict[int, Plan] = {}  # equal layers share their problem
        for step in recording.steps:
            if id(step.problem) not in made:
                with naming_node(step.node):
                    made[id(step.problem)] = plans.plan(step.problem)
        self._plans = [made[id(step.problem)] for step in recording.steps]
        self._packed = list(map(pack, self._plans, recording.steps))
        self._guards = [
            (position, step.guard, label(step.node))
            for position, step in enumerate(recording.steps)
            if step.guard
        ]
        imported = {each.buffer for each in recording.imports}
        exported = {tensor.buffer for tensor in recording.exports.values()}
        self._fresh = [each for each in exported - imported if each.known is None]
        self._offsets, self._buffer_bytes = _place_buffers(recording.steps, exported)
        scratch = max((plan.scratch for plan in self._plans), default=0)
        self._arena_bytes = self._buffer_bytes + scratch
        self.nbytes = sum(plan.nbytes + _STEP_BYTES for plan in set(self._plans))

    def _calls_on(self, memory: Array) -> _Placed:
        calls: list[Call] = []
        slots: list[_Slot] = []
        several: list[tuple[list[Any], list[Any]]] = []

        def place(arguments: list[Any], position: int, tensor: Tensor) -> None:
            buffer, offset = tensor.buffer, self._offsets.get(tensor.buffer)
            if 0 in tensor.shape:
                arguments[position] = np.empty(tensor.shape, tensor.dtype)
            elif offset is None:
                elements = slice(tensor.offset, tensor.offset + tensor.size)
                slots.append(_Slot(arguments, position, buffer, elements, tensor.shape))
            else:
                start = offset + tensor.offset * buffer.dtype.itemsize
                arguments[position] = np.ndarray(tensor.shape, buffer.dtype, memory, start)

        for step, plan, packed in zip(self.recording.steps, self._plans, self._packed, strict=True):
            arguments: list[Any] = [None] * (1 + len(plan.argument_names))
            first_slot = len(slots)
            if isinstance(step.problem.output, tuple):
                several.append((arguments, outputs := [None] * len(step.outputs)))
                for position, output in enumerate(step.outputs):
                    place(outputs, position, output)
                arguments[0] = tuple(outputs)
            else:
                place(arguments, 0, step.output)
            for position, name in enumerate(plan.argument_names, 1):
                if name in packed:
                    arguments[position] = packed[name].content
                elif name in step.inputs:
                    place(arguments, position, step.inputs[name])
            dtypes = {name: tensor.dtype for name, tensor in step.inputs.items()}
            is_fixed = len(slots) == first_slot
            calls.append(Call(plan, plan.op_for(dtypes), arguments, is_fixed))
        bounds = itertools.pairwise([0, *(position for position, _, _ in self._guards), len(calls)])
        scratch = memory[self._buffer_bytes :]
        stretches = [CallSequence(calls[start:stop], scratch) for start, stop in bounds]
        return _Placed(calls, stretches, slots, several)

    def run(self, arrays: MutableMapping[ir.Value, Any], arena: Arena) -> None:
        """Read the imports from `arrays`, and add the exports to it."""
        if self not in arena.calls:
            arena.reserve(self._arena_bytes)
            arena.calls[self] = self._calls_on(arena.memory)
        calls, stretches, slots, several = arena.calls[self]
        flat = {each: _aligned_bytes(each.nbytes).view(each.dtype) for each in self._fresh}
        for value, buffer, order in self.recording.imports:
            flat[buffer] = arrays[value].transpose(order).ravel()
        for arguments, position, buffer, elements, shape in slots:
            arguments[position] = flat[buffer][elements].reshape(shape)
        for arguments, outputs in several:
            arguments[0] = tuple(outputs)
        for stretch, (position, guard, name) in zip(stretches, self._guards, strict=False):
            stretch.run()
            with naming(name):
                guard(*calls[position].arguments[1:])
        stretches[-1].run()
        for slot in slots:
            slot.arguments[slot.position] = None
        for value, tensor in self.recording.exports.items():
            if tensor.buffer.known is None:
                arrays[value] = tensor.view(flat[tensor.buffer])
            else:
                known = tensor.view(tensor.buffer.known)
                arrays[value] = known.copy() if value.is_graph_output() else known
