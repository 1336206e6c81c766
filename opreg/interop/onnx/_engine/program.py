"""Runs a whole graph.

Most networks are one recording. Where a node has no operator, or a size depends on the data, the
graph is several recordings, with such nodes between them. Each is kept for the sizes that it has
seen, so a model whose first half has a new size still reuses the recording of its second half.
"""

import copy
import functools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg import _registry
from opreg._config import Settings
from opreg._errors import too_large
from opreg._util.plan_cache import PlanCache
from opreg.interop.onnx._engine.host import host_function
from opreg.interop.onnx._engine.plans import Plans
from opreg.interop.onnx._engine.recording import Recording, record
from opreg.interop.onnx._engine.replay import Arena, Replay
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._graphs import constant

_MAX_SIZES = 32  # recordings that are kept for one stretch of nodes


class HostStep(NamedTuple):
    """A node that runs outside the registry. `reason` is empty if it has no operator at all."""

    node: ir.Node
    reason: str


def _own_copy(result: Any) -> Any:
    return result.copy() if isinstance(result, np.ndarray) else copy.deepcopy(result)


class Program:
    """A graph that is ready to run. Threads may share one."""

    def __init__(self, graph: ir.Graph, opsets: Mapping[str, int], settings: Settings) -> None:
        self.graph = graph
        self._host = functools.cache(functools.partial(host_function, opsets=opsets))
        self._schedule = Schedule(graph, opsets.get("", 0), settings, self._host)
        self._plans = Plans(settings)
        self._replays: defaultdict[int, PlanCache[Replay]]
        self._replays = defaultdict(lambda: PlanCache(_MAX_SIZES))
        self._arenas: deque[Arena] = deque()  # one for each run that has gone on at the same time

    def run(self, feeds: Mapping[ir.Value, Any]) -> list[Any]:
        """Return the graph's outputs, which share memory with nothing."""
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
        for value in self.graph.outputs:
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
            if recording.stop == position:
                yield HostStep(schedule.nodes[position], recording.why_stopped)
            else:
                yield recording
            if max(recording.stop, position + 1) == len(schedule.nodes):
                return
            position = self._advance(position, arrays, arena)

    def _advance(self, start: int, arrays: dict[ir.Value, Any], arena: Arena) -> int:
        """Run one recording, or else one node, and return the position after it."""
        schedule, stop = self._schedule, start
        if schedule.horizons[start] > start:
            replay = self._replay(start, arrays)
            stop = replay.recording.stop
            replay.run(arrays, arena)
        if stop == start:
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

    def _run_on_host(self, node: ir.Node, arrays: dict[ir.Value, Any]) -> None:
        results = self._host(node)([self._read(value, arrays) for value in node.inputs])
        for value, result in zip(node.outputs, results, strict=False):
            if value in self._schedule.last_reads:
                arrays[value] = _own_copy(result) if value.is_graph_output() else result
