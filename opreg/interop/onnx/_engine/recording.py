"""Records the operator calls of a stretch of nodes, for the sizes of the arrays at hand.

All that follows from sizes and constants alone, such as the chains of Shape, Gather and Concat that
exporters write, is computed now and leaves no step. A recording stops before the first node that
it cannot take.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.extend import make_plan
from opreg.interop.onnx._engine.host import Host
from opreg.interop.onnx._engine.plans import settings_for
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._lowering.recorder import Decline, Recorder, Step
from opreg.interop.onnx._lowering.table import lowering_of
from opreg.interop.onnx._lowering.tensor import Buffer, Sizes, Tensor, is_numeric, memory_order
from opreg.interop.onnx._reading.graphs import is_foldable, naming_node


def _run(step: Step, recorder: Recorder) -> None:
    """Run on NumPy's kernels, since compiling one for a single call would take longer."""
    problem = step.problem
    plan = make_plan(problem, settings_for(problem, recorder.settings._replace(backend="numpy")))
    arrays = {name: recorder.need(tensor) for name, tensor in step.inputs.items()}
    if step.guard:
        step.guard(*map(arrays.get, plan.argument_names))
    arrays |= {name: plan.pack(name, arrays[name]) for name in problem.constants}
    results = problem.split(plan.run([*map(arrays.get, plan.argument_names)]))
    for output, result in zip(step.outputs, results, strict=True):
        output.buffer.known = result.ravel()


def fold(
    recorder: Recorder, host: Host, node: ir.Node, inputs: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    """Compute a node whose inputs are all known, and leave no step in the recorder."""
    lower, first = lowering_of(node), len(recorder.steps)
    if lower is not None and (lower.makes_views or not host.task(node).has_numpy_code):
        try:
            with suppress(Decline), naming_node(node):
                outputs = lower.apply(recorder, node, inputs)
                for step in recorder.steps[first:]:
                    if any(each.size for each in step.outputs):
                        _run(step, recorder)
                return outputs
        finally:
            del recorder.steps[first:]
    results = host.task(node).run([None if each is None else each.value for each in inputs])
    if not all(map(is_numeric, results.values())):
        raise Decline("")
    left_out = np.empty(0)
    return [Tensor.of(results.get(value, left_out)) for value in node.outputs]


class Import(NamedTuple):
    """An array that a recording reads. Transposed by `order`, its elements are the buffer's."""

    value: ir.Value
    buffer: Buffer
    order: Sizes


@dataclass(eq=False)
class Recording:
    """The calls that stand for the nodes from `start` up to `stop`.

    Attributes:
        exports: The values that later nodes or the caller need.
        why_stopped: What the node at `stop` has, if its lowering declined it.
    """

    start: int
    stop: int
    imports: list[Import]
    steps: list[Step]
    exports: dict[ir.Value, Tensor]
    why_stopped: str


class _Imports(dict[Buffer, Import]):
    """The arrays that a recording has read so far."""

    def __init__(self, schedule: Schedule, arrays: Mapping[ir.Value, Any]) -> None:
        self._schedule, self._arrays = schedule, arrays

    def add(self, value: ir.Value) -> Tensor:
        if not is_numeric(array := self._arrays[value]):
            raise Decline("strings, a sequence or an optional")
        order = memory_order(array.shape, array.strides)
        tensor = Tensor.new(array.shape, array.dtype, order)
        self[tensor.buffer] = Import(value, tensor.buffer, order)
        if self._schedule.is_read_ahead(value, array):
            self.reveal(tensor.buffer)
        return tensor

    def reveal(self, buffer: Buffer) -> None:
        """Make an import's contents known. From now on they are part of the key of a recording."""
        if buffer not in self:
            raise Decline("an input that is computed from the data")
        value, _, order = self[buffer]
        self._schedule.read_ahead(value, self._arrays[value])
        buffer.known = self._arrays[value].transpose(order).flatten()


class _Tape:
    """The state of a recording that is being made."""

    def __init__(self, schedule: Schedule, arrays: Mapping[ir.Value, Any]) -> None:
        self._schedule = schedule
        self.tensors: dict[ir.Value, Tensor] = {}
        self.imports = _Imports(schedule, arrays)
        self.recorder = Recorder(schedule.settings, schedule.opset, self.imports.reveal)

    def _tensor(self, value: ir.Value) -> Tensor:
        self.tensors[value] = self._schedule.constant_tensor(value) or self.imports.add(value)
        return self.tensors[value]

    def add(self, node: ir.Node) -> None:
        made = self.tensors.get
        inputs = [
            None if each is None else made(each) or self._tensor(each) for each in node.inputs
        ]
        outputs = self._schedule.precedents.apply(self.recorder, node, inputs, self._lower)
        self.tensors.update(zip(node.outputs, outputs, strict=False))

    def _lower(self, node: ir.Node, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        is_known = all(each is None or each.buffer.known is not None for each in inputs)
        if is_known and is_foldable(node):
            return fold(self.recorder, self._schedule.host, node, inputs)
        lower = self._schedule.lowerings.get(node)
        if lower is None:
            raise Decline("")
        with naming_node(node):
            return lower.apply(self.recorder, node, inputs)

    def own_copies(self, exports: dict[ir.Value, Tensor]) -> None:
        """Give each of the graph's outputs a C-contiguous buffer that is no other output's."""
        taken = set(self.imports)
        for value, tensor in exports.items():
            if value.is_graph_output() and tensor.buffer.known is None:
                is_whole = tensor.is_dense and tensor.size == tensor.buffer.size
                if tensor.buffer in taken or not is_whole:
                    self.recorder.node = value.producer() or self.recorder.node
                    exports[value] = self.recorder.copy(tensor)
                taken.add(exports[value].buffer)


def _useful(steps: Sequence[Step], exports: Iterable[Tensor]) -> list[Step]:
    """Drop the steps whose result is empty, or is read by nobody but a Shape node."""
    needed, kept = {tensor.buffer for tensor in exports}, []
    for step in reversed(steps):
        for output in step.outputs:
            if output.buffer in needed and 0 not in output.shape:
                needed.update([tensor.buffer for tensor in step.inputs.values()])
                kept.append(step)
                break
    return kept[::-1]


def record(schedule: Schedule, start: int, arrays: Mapping[ir.Value, Any]) -> Recording:
    """Record from one node on, given the arrays of the values that were computed before it."""
    tape, stop, why_stopped = _Tape(schedule, arrays), start, ""
    while stop < schedule.horizons[start]:
        try:
            tape.add(schedule.nodes[stop])
        except Decline as reason:
            why_stopped = str(reason)
            break
        stop += 1
    exports = {value: tape.tensors[value] for value in schedule.outliving(start, stop)}
    tape.own_copies(exports)
    steps = _useful(tape.recorder.steps, exports.values())
    read = {tensor.buffer for step in steps for tensor in step.inputs.values()}
    read.update(tensor.buffer for tensor in exports.values())
    imports = [each for buffer, each in tape.imports.items() if buffer in read]
    return Recording(start, stop, imports, steps, exports, why_stopped)
