"""Records the operator calls of a stretch of nodes, with the arrays' sizes left open.

All that follows from sizes and constants alone, such as the chains of Shape, Gather and Concat that
exporters write, becomes formulas and leaves no step. A recording stops before the first node that
it cannot take. A node that needs a size to be fixed gets a recording of its own, so that the
others still serve all sizes.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from opreg.extend import Array, make_plan
from opreg.interop.onnx._engine.host import Host, Task
from opreg.interop.onnx._engine.imports import Import, Imports, Reading
from opreg.interop.onnx._engine.inlining import INLINERS
from opreg.interop.onnx._engine.plans import settings_for
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._lowering.from_sizes import computed, derived
from opreg.interop.onnx._lowering.recorder import Decline, Derivation, Recorder, Step
from opreg.interop.onnx._lowering.table import Lowering, lowering_of
from opreg.interop.onnx._lowering.tensor import Buffer, Tensor, is_numeric
from opreg.interop.onnx._reading.graphs import is_a, is_foldable, naming_node
from opreg.sizes import Fixing, Formulas, fixed, present, sizes_in


def _run(step: Step, recorder: Recorder) -> None:
    """Run on NumPy's kernels, since compiling one for a single call would take longer."""
    problem = fixed(step.problem)
    plan = make_plan(problem, settings_for(problem, recorder.settings._replace(backend="numpy")))
    arrays = {name: recorder.need(tensor) for name, tensor in step.inputs.items()}
    if step.guard:
        check, name, number = step.guard
        check(arrays[name], number)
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


@dataclass(eq=False)
class Recording:
    """The calls that stand for the nodes from `start` up to `stop`.

    Attributes:
        formulas: Of the open sizes. Their tape takes what `readings` finds in the arrays.
        exports: The values that later nodes or the caller need.
        why_stopped: What the node at `stop` has, if its lowering declined it.
    """

    start: int
    stop: int
    formulas: Formulas
    readings: list[Reading]
    imports: list[Import]
    derivations: list[Derivation]
    steps: list[Step]
    exports: dict[ir.Value, Tensor]
    why_stopped: str


def _on_host(task: Task, *arrays: Array) -> list[Array]:
    return [*task.run(arrays).values()]


class _Draft:
    """The state of a recording that is being made."""

    def __init__(self, schedule: Schedule, arrays: Mapping[ir.Value, Any]) -> None:
        self._schedule, self.formulas = schedule, Formulas()
        self.tensors: dict[ir.Value, Tensor] = {}
        self.imports = Imports(schedule, arrays, self.formulas)
        self.recorder = Recorder(schedule.settings, schedule.opset, self.imports.reveal)

    def _tensor(self, value: ir.Value) -> Tensor:
        if value not in self.tensors:
            self.tensors[value] = self._schedule.constant_tensor(value) or self.imports.add(value)
        return self.tensors[value]

    def add(self, node: ir.Node) -> None:
        made = self.tensors.get
        inputs = [
            None if each is None else made(each) or self._tensor(each) for each in node.inputs
        ]
        if node in self._schedule.steering:
            inputs = self._steered(inputs)
        is_inlined = self._schedule.bodies and is_a(node, *INLINERS)
        outputs = self._inline(node, inputs) if is_inlined else self._lower(node, inputs)
        self.tensors.update(zip(node.outputs, outputs, strict=False))

    def _steered(self, inputs: list[Tensor | None]) -> list[Tensor | None]:
        """Look into a node's small imports, if its result then no longer depends on the data."""
        buffers = [each.buffer for each in inputs if each]
        if all(each.is_determined or each in self.imports for each in buffers):
            shown = [each and self.imports.for_steering(each) for each in inputs]
            if all(each.buffer.is_determined for each in shown if each):
                return shown
        return inputs

    def _inline(self, node: ir.Node, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        # Run by itself, a subgraph can give a node that fixes a size a recording of its own.
        self.formulas.may_fix, self.recorder.node = False, node

        def call(graph: ir.Graph, given: Sequence[Tensor]) -> list[Tensor]:
            outer, body = self._schedule, self._schedule.bodies[graph]
            if not body.is_all_recorded or len(given) != len(body.inputs):
                raise Decline("")
            self.tensors.update(zip(body.inputs, given, strict=True))
            self._schedule = body
            try:
                for each in body.nodes:
                    self.add(each)
                return [*map(self._tensor, body.outputs)]
            finally:
                self._schedule, self.recorder.node = outer, node

        with naming_node(node):
            outputs = INLINERS[node.op_type](call, self.recorder, node, *inputs)
        if len(outputs) < len(node.outputs):
            raise Decline("")
        return outputs

    def _lower(self, node: ir.Node, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        given, lower = [*filter(None, inputs)], self._schedule.lowerings.get(node)
        if not (all(each.buffer.is_determined for each in given) and is_foldable(node)):
            return self._apply(lower, node, inputs)
        is_scale = node.op_type == "Cast" and node.outputs[0] in self._schedule.scales
        if is_scale and (numbers := given[0].numbers):
            # A head's width hardly ever changes, so to fix it need not end the recording.
            steady = [present(size) for size in numbers if size == present(size)]
            inputs = given = [Tensor.of_sizes(steady, given[0].shape, given[0].dtype)]
        if all(each.is_known for each in given):
            return fold(self.recorder, self._schedule.host, node, inputs)
        if lower is not None and lower.makes_views:
            return self._apply(lower, node, inputs)
        with naming_node(node):
            if result := computed(node, inputs):
                return [result]
        if any(sizes_in(each.shape) for each in given):  # it may be large, and a kernel is quicker
            with suppress(Decline):
                return self._apply(lower, node, inputs)
        run = partial(_on_host, self._schedule.host.task(node))
        with naming_node(node):
            result = derived(self.recorder, node, inputs, run)
        return [result] if result else self._apply(lower, node, inputs)

    def _apply(
        self, lower: Lowering | None, node: ir.Node, inputs: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        if lower is None:
            raise Decline("")
        with naming_node(node):
            return lower.apply(self.recorder, node, inputs)

    def own_copies(self, exports: dict[ir.Value, Tensor]) -> None:
        """Give each of the graph's outputs a C-contiguous buffer that is no other output's."""
        taken = set(self.imports)
        for value, tensor in exports.items():
            if value.is_graph_output() and not tensor.buffer.is_determined:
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


def _needed(derivations: Sequence[Derivation], read: set[Buffer]) -> list[Derivation]:
    """Return those that fill a buffer that is read, and add what they read."""
    kept = []
    for each in reversed(derivations):
        if not read.isdisjoint(each.buffers):
            read.update(one.buffer for one in each.arguments if isinstance(one, Tensor))
            kept.append(each)
    return kept[::-1]


def record(schedule: Schedule, start: int, arrays: Mapping[ir.Value, Any]) -> Recording:
    """Record from one node on, given the arrays of the values that were computed before it."""
    draft, stop, why_stopped = _Draft(schedule, arrays), start, ""
    formulas = draft.formulas
    while stop < schedule.horizons[start] and not formulas.has_fixed:
        formulas.may_fix = stop == start
        try:
            draft.add(schedule.nodes[stop])
        except (Decline, Fixing) as reason:
            why_stopped = str(reason)
            break
        stop += 1
    formulas.may_fix = True
    exports = {value: draft.tensors[value] for value in schedule.outliving(start, stop)}
    draft.own_copies(exports)
    steps = _useful(draft.recorder.steps, exports.values())
    read = {tensor.buffer for step in steps for tensor in step.inputs.values()}
    read.update(tensor.buffer for tensor in exports.values())
    derivations = _needed(draft.recorder.derivations, read)
    imports = [
        i for buffer, i in draft.imports.items() if buffer in read and not buffer.is_determined
    ]
    readings = draft.imports.readings
    return Recording(
        start, stop, formulas, readings, imports, derivations, steps, exports, why_stopped
    )
