"""Runs a whole graph.

Most networks are one recording. Where a node has no operator, or a size depends on the data, the
graph is several recordings, with such nodes between them. A recording serves every size at which
its nodes are lowered in the same way, so a stretch of nodes seldom needs more than one or two.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg import OpregError, ParamError
from opreg.extend import Array, fewer_collections, is_tracing, registry, too_large
from opreg.interop.onnx._engine.handovers import Handovers
from opreg.interop.onnx._engine.host import Runner, Unsupported
from opreg.interop.onnx._engine.host.control import CONTROL, Stretch
from opreg.interop.onnx._engine.host.runner import own_copy
from opreg.interop.onnx._engine.plans import Families
from opreg.interop.onnx._engine.profile import Profile, open_profile
from opreg.interop.onnx._engine.recording import record
from opreg.interop.onnx._engine.replay import Arena, Replay, State
from opreg.interop.onnx._engine.rounds import Ports, run_rounds
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._lowering.tensor import is_numeric
from opreg.interop.onnx._reading.graphs import constant, is_a, label

SUBGRAPH = "its subgraph"
_UNTIMED = nullcontext()
_MAX_RECORDINGS = 32  # that are kept for one stretch of nodes

_Explorer = Callable[["Program", dict[ir.Value, Any]], list[Any]]


def _content(value: ir.Value | None, arrays: Mapping[ir.Value, Any]) -> Any:
    return arrays[value] if value is not None and value in arrays else constant(value)


def contents(values: Sequence[ir.Value | None], arrays: Mapping[ir.Value, Any]) -> list[Any]:
    return [_content(value, arrays) for value in values]


class _Body(NamedTuple):
    """A subgraph with the outer values that it reads. An `explorer` runs it in its own way."""

    program: "Program"
    captured: dict[ir.Value, Any]
    explorer: _Explorer | None

    def _feeds(self, inputs: Sequence[Any]) -> dict[ir.Value, Any]:
        if len(inputs) != len(names := self.program.inputs):
            raise ParamError(f"its subgraph takes {len(names)} inputs, got {len(inputs)}")
        return self.captured | dict(zip(names, inputs, strict=True))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return (self.explorer or Program.run)(self.program, self._feeds(inputs))

    def repeat(
        self, carried: Sequence[Any], scanned: Sequence[Array], is_loop: bool
    ) -> Stretch | None:
        inputs, outputs, count = self.program.inputs, self.program.schedule.outputs, len(carried)
        if self.explorer or len(outputs) < count or not all(map(is_numeric, (*carried, *scanned))):
            return None
        rows = [x[0, ...] for x in scanned]
        given = (*rows, *carried) if is_loop else (*carried, *rows)
        feeds = self._feeds([np.asarray(x, order="C") for x in given])
        taking, reading = (inputs[1:], inputs[:1]) if is_loop else (inputs[:count], inputs[count:])
        ports = Ports([*zip(taking, outputs, strict=False)], reading, outputs[count:], is_loop)
        return self.program.repeat(ports, feeds, scanned)


class Program:
    """A graph that is ready to run. Threads may share one.

    Attributes:
        refusals: Why each node that nothing can run is refused, in subgraphs too.
    """

    def __init__(self, schedule: Schedule, outer: "Program | None" = None) -> None:
        self.schedule, self.inputs, self._outputs = schedule, schedule.inputs, schedule.outputs
        self.named_inputs = [(value.name or "", value) for value in schedule.inputs]
        self._node_count, nodes = len(schedule.nodes), set(schedule.nodes)
        self._made = {value for value in self._outputs if value.producer() in nodes}
        self._results = self._picked(range(len(self._outputs)))
        # Only the user may write to a result. To copy a body's would make a growing list quadratic.
        self._private = frozenset(() if outer else schedule.outputs)
        shapes = (value.shape for value in schedule.inputs)
        self.has_open_axes: bool = (
            outer.has_open_axes
            if outer
            else not all(s is not None and s.is_static() for s in shapes)
        )
        self.families: Families = outer.families if outer else Families(schedule.settings)
        self.handovers = Handovers(schedule)
        self.control_labels = {n: label(n) for n in schedule.nodes if is_a(n, *CONTROL)}
        self._bodies = {graph: Program(body, self) for graph, body in schedule.bodies.items()}
        self.refusals = self.handovers.refusals
        for body in self._bodies.values():
            self.refusals |= body.refusals
        self._replays: dict[int, tuple[Replay, ...]] = {}  # the latest to be used comes first
        self._arenas: deque[Arena] = deque()  # one for each run that has gone on at the same time

    def _picked(self, positions: Iterable[int]) -> list[tuple[ir.Value, bool]]:
        """Return some outputs, and whether a run's array for each is nobody else's."""
        made, picked = self._made.copy(), []
        for value in map(self._outputs.__getitem__, positions):
            picked.append((value, value in made))
            made.discard(value)
        return picked

    def _arena(self) -> Arena:
        try:
            return self._arenas.pop()
        except IndexError:
            return Arena()

    def run(self, arrays: dict[ir.Value, Any], wanted: Sequence[int] | None = None) -> list[Any]:
        """Return the outputs at the `wanted` positions, or all. The feeds' dict is used up."""
        position, arena, profile = 0, self._arena(), open_profile.get()
        try:
            while position < self._node_count:
                position = self._advance(position, arrays, arena, profile)
        except MemoryError as error:
            raise too_large("the model", error) from None
        except OpregError:  # such as a bad feed, which should not cost the next run its plans
            self._arenas.append(arena)
            raise
        arena.end_run()
        self._arenas.append(arena)
        results: list[Any] = []
        for value, is_own in self._results if wanted is None else self._picked(wanted):
            results.append(arrays[value] if is_own else own_copy(_content(value, arrays)))
        return results

    def repeat(
        self, ports: Ports, arrays: dict[ir.Value, Any], scanned: Sequence[Array]
    ) -> Stretch | None:
        """Do as `run_rounds`, if this body is one recording."""
        if not self.schedule.is_all_recorded or is_tracing() or open_profile.get():
            return None
        replay, state = self._replay(0, arrays, arena := self._arena())
        is_whole = replay.recording.stop == len(self.schedule.nodes)
        stretch = run_rounds(replay, state, arena, ports, arrays, scanned) if is_whole else None
        arena.end_run()
        self._arenas.append(arena)
        return stretch

    def _advance(
        self, start: int, arrays: dict[ir.Value, Any], arena: Arena, profile: Profile | None
    ) -> int:
        """Run one recording, or else one task, and return the position after it."""
        schedule, stop = self.schedule, start
        if schedule.horizons[start] > start:
            replay, state = self._replay(start, arrays, arena)
            stop = replay.recording.stop
            if profile:
                with profile.replaying(replay.recording.steps):
                    replay.run(state, arrays, arena)
            elif stop > start:
                replay.run(state, arrays, arena)
        if stop == start:
            stop += self.run_outside(start, arrays, profile)
        for value in schedule.expiring(start, stop) if stop < self._node_count else ():
            arrays.pop(value, None)
        return stop

    def _replay(
        self, start: int, arrays: dict[ir.Value, Any], arena: Arena
    ) -> tuple[Replay, State]:
        """Return the replay that suits these arrays, and its state for them."""
        replays, now = self._replays.get(start, ()), registry()
        for replay in replays:
            if replay.registry is now and (state := replay.prepared(arrays, arena)):
                break
        else:
            replay, state = self.recorded(start, arrays, arena, self.families)
        if not replays or replay is not replays[0]:
            others = [each for each in replays if each is not replay and each.registry is now]
            self._replays[start] = (replay, *others[: _MAX_RECORDINGS - 1])
        return replay, state

    def recorded(
        self, start: int, arrays: dict[ir.Value, Any], arena: Arena, families: Families
    ) -> tuple[Replay, State]:
        with fewer_collections():
            replay = Replay(record(self.schedule, start, arrays), families, self.has_open_axes)
        state = replay.prepared(arrays, arena)
        assert state is not None
        return replay, state

    def _keep(self, results: Mapping[ir.Value, Any], arrays: dict[ir.Value, Any]) -> None:
        for value, result in results.items():
            if value in self.schedule.last_reads:
                arrays[value] = result

    def run_outside(self, start: int, arrays: dict[ir.Value, Any], profile: Profile | None) -> int:
        """Run nodes outside the registry, and return how many."""
        node = self.schedule.nodes[start]
        if node in self.control_labels:
            with profile.hosting([node]) if profile else _UNTIMED:
                self.run_control(node, arrays)
            return 1
        task = self.handovers.task_at(start)
        nodes = task.excerpt.nodes
        try:
            with profile.hosting(nodes) if profile else _UNTIMED:
                self._keep(task.run(contents(task.excerpt.inputs, arrays), self._private), arrays)
        except Unsupported:
            if len(nodes) == 1:
                raise
            self.handovers.split(start)
            return 0
        return len(nodes)

    def run_control(
        self, node: ir.Node, arrays: dict[ir.Value, Any], run_body: _Explorer | None = None
    ) -> None:
        def body_of(graph: ir.Graph) -> _Body:
            body = self._bodies[graph]
            return _Body(body, {value: arrays[value] for value in body.schedule.captures}, run_body)

        compute = functools.partial(CONTROL[node.op_type], body_of, node)
        runner = Runner(self.control_labels[node], SUBGRAPH, compute, node.outputs)
        self._keep(runner.run(contents(node.inputs, arrays), self._private), arrays)
