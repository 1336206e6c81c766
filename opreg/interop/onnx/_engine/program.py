"""Runs a whole graph.

Most networks are one recording. Where a node has no operator, or a size depends on the data, the
graph is several recordings, with such nodes between them. Each is kept for the sizes that it has
seen, so a model whose first half has a new size still reuses the recording of its second half.
"""

import copy
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg import _registry
from opreg._config import Settings
from opreg._errors import ParamError, too_large
from opreg._util.plan_cache import PlanCache
from opreg.interop.onnx._engine.plans import Plans
from opreg.interop.onnx._engine.profile import open_profile
from opreg.interop.onnx._engine.recording import Recording, record
from opreg.interop.onnx._engine.replay import Arena, Replay
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._graphs import captures, constant, label, subgraphs
from opreg.interop.onnx._host import Host, Runner
from opreg.interop.onnx._host.control import CONTROL

SUBGRAPH = "its subgraph"
_UNTIMED = nullcontext()
_MAX_SIZES = 32  # recordings that are kept for one stretch of nodes


class HostStep(NamedTuple):
    """A node that runs outside the registry. `reason` is empty if it has no operator at all."""

    node: ir.Node
    runner: str
    reason: str


def _own_copy(result: Any) -> Any:
    return result.copy() if isinstance(result, np.ndarray) else copy.deepcopy(result)


class Program:
    """A graph that is ready to run. Threads may share one."""

    def __init__(self, graph: ir.Graph, opsets: Mapping[str, int], settings: Settings) -> None:
        self.graph = graph
        self._host = Host(opsets)
        self._schedule = Schedule(graph, opsets.get("", 0), settings, self._host)
        self._captures = captures(graph)
        self._bodies: dict[ir.Graph, Program] = {}
        for node in graph:
            if (node.domain, node.op_type) in CONTROL:
                self._bodies |= {each: Program(each, opsets, settings) for each in subgraphs(node)}
            elif node not in self._schedule.lowerings:
                self._host.runner(node)  # refuses now a node that nothing can run
        self._plans = Plans(settings)
        self._replays: defaultdict[int, PlanCache[Replay]]
        self._replays = defaultdict(lambda: PlanCache(_MAX_SIZES))
        self._arenas: deque[Arena] = deque()  # one for each run that has gone on at the same time

    def run(self, feeds: Mapping[ir.Value, Any], wanted: Sequence[int] | None = None) -> list[Any]:
        """Return the outputs at the `wanted` positions, or all. They share memory with nothing."""
        arrays, position = dict(feeds), 0
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = Arena()
        try:
            while position < len(self._schedule.nodes):
                position = self._advance(position, arrays, arena)
        except MemoryError as error:
            raise too_large("the model", error) from None
        self._arenas.append(arena)
        results: list[Any] = []
        outputs = self.graph.outputs
        for value in outputs if wanted is None else map(outputs.__getitem__, wanted):
            result = self._read(value, arrays)
            is_own = value in arrays and value not in feeds
            results.append(
                result if is_own and not any(result is r for r in results) else _own_copy(result)
            )
        return results

    def steps(self, feeds: Mapping[ir.Value, Any]) -> Iterator[Recording | HostStep]:
        """Yield what a run would do. Only what later parts depend on is really run."""
        arrays, position, arena, schedule = dict(feeds), 0, Arena(), self._schedule
        while position < len(schedule.nodes):
            recording = record(schedule, position, arrays)
            node = schedule.nodes[position]
            if recording.stop > position:
                yield recording
            elif (node.domain, node.op_type) in CONTROL:
                yield from self._steps_inside(node, arrays)
                position += 1
                continue
            else:
                yield HostStep(node, self._host.runner(node).name, recording.why_stopped)
            if max(recording.stop, position + 1) == len(schedule.nodes):
                return
            position = self._advance(position, arrays, arena)

    def _steps_inside(
        self, node: ir.Node, arrays: dict[ir.Value, Any]
    ) -> Iterator[Recording | HostStep]:
        """Run a node that has subgraphs, and yield the steps of the first run of each."""
        found: dict[Program, list[Recording | HostStep]] = {}

        def watched(body: Program, feeds: Mapping[ir.Value, Any]) -> list[Any]:
            if body not in found:
                found[body] = list(body.steps(feeds))
            return body.run(feeds)

        self._run_on_host(node, arrays, watched)
        yield HostStep(node, SUBGRAPH, "")
        for steps in found.values():
            yield from steps

    def _advance(self, start: int, arrays: dict[ir.Value, Any], arena: Arena) -> int:
        """Run one recording, or else one node, and return the position after it."""
        schedule, stop, profile = self._schedule, start, open_profile.get()
        if schedule.horizons[start] > start:
            replay = self._replay(start, arrays)
            stop = replay.recording.stop
            with profile.replaying(replay.recording.steps) if profile else _UNTIMED:
                replay.run(arrays, arena)
        if stop == start:
            with profile.hosting(schedule.nodes[start]) if profile else _UNTIMED:
                self._run_on_host(schedule.nodes[start], arrays)
            stop += 1
        for value in schedule.expiring(start, stop):
            arrays.pop(value, None)
        return stop

    def _replay(self, start: int, arrays: Mapping[ir.Value, Any]) -> Replay:
        replays = self._replays[start]
        replay = replays.get(self._schedule.key(start, arrays))
        if replay is None or replay.registry is not _registry.current():
            replay = Replay(record(self._schedule, start, arrays), self._plans)
            # The key is made anew, since the recording may have needed the contents of an array.
            replays.put(self._schedule.key(start, arrays), replay, replay.nbytes)
        return replay

    @staticmethod
    def _read(value: ir.Value | None, arrays: Mapping[ir.Value, Any]) -> Any:
        return arrays[value] if value is not None and value in arrays else constant(value)

    def _run_on_host(
        self, node: ir.Node, arrays: dict[ir.Value, Any], run_body: Callable[..., list[Any]] = run
    ) -> None:
        def call(graph: ir.Graph, inputs: Sequence[Any]) -> list[Any]:
            body = self._bodies[graph]
            if len(inputs) != len(graph.inputs):
                raise ParamError(
                    f"its subgraph takes {len(graph.inputs)} inputs, got {len(inputs)}"
                )
            captured = {value: arrays[value] for value in body._captures}
            return run_body(body, captured | dict(zip(graph.inputs, inputs, strict=True)))

        if control := CONTROL.get((node.domain, node.op_type)):
            runner = Runner(node, SUBGRAPH, functools.partial(control, call, node))
        else:
            runner = self._host.runner(node)
        results = runner.run([self._read(value, arrays) for value in node.inputs])
        if len(results) < len(node.outputs):
            raise ParamError(f"{label(node)} has {len(node.outputs)} outputs, got {len(results)}")
        for value, result in zip(node.outputs, results, strict=False):
            if value in self._schedule.last_reads:
                arrays[value] = _own_copy(result) if value.is_graph_output() else result
