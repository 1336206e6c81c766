"""Finds the neighbouring nodes that go to ONNX Runtime together, and those that nothing can run."""

import itertools
from collections.abc import Hashable, Iterator, Mapping

import onnx_ir as ir

from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._graphs import is_a, origins
from opreg.interop.onnx._host import Task, Unsupported
from opreg.interop.onnx._model import CONTROL_TYPES, ModelError


def _stretches(schedule: Schedule) -> Iterator[range]:
    """Yield the positions of nodes in a row that could go to ONNX Runtime as one model."""

    def kind(position: int) -> Hashable:
        node = schedule.nodes[position]
        is_own = schedule.horizons[position] > position or is_a(node, *CONTROL_TYPES)
        if is_own or schedule.host.task(node).gap:
            return None
        return "opset", node.version

    for key, group in itertools.groupby(range(len(schedule.nodes)), kind):
        if key:
            first, *others = group
            yield range(first, first + 1 + len(others))


class Handovers:
    """The tasks of a graph that span several nodes, ready to run.

    Attributes:
        refusals: Why each node that nothing can run is refused.
    """

    def __init__(self, schedule: Schedule) -> None:
        host, self._schedule = schedule.host, schedule
        self._together: dict[int, Task] = {}
        for stretch in _stretches(schedule):
            nodes = schedule.nodes[stretch.start : stretch.stop]
            if not all(host.task(node).has_numpy_code for node in nodes):
                host.share.users.add(nodes[0])
                if len(nodes) > 1:
                    outputs = schedule.outliving(stretch.start, stretch.stop)
                    self._together[stretch.start] = host.together(nodes, outputs)
        self.refusals: dict[ir.Node, str] = {}
        position = 0
        while position < len(schedule.nodes):
            position += self._prepare(position)

    def _prepare(self, position: int) -> int:
        """Return how many nodes are settled."""
        node = self._schedule.nodes[position]
        if node in self._schedule.lowerings or is_a(node, *CONTROL_TYPES):
            return 1
        task = self.task_at(position)
        try:
            task.prepare()
        except Unsupported as error:
            if self.split(position):
                return 0
            self.refusals[node] = str(error)
        return len(task.excerpt.nodes)

    def task_at(self, position: int) -> Task:
        schedule = self._schedule
        return self._together.get(position) or schedule.host.task(schedule.nodes[position])

    def split(self, position: int) -> bool:
        """Let each node of a task find its own runner. Return whether there were several."""
        return self._together.pop(position, None) is not None


def check_runnable(refusals: Mapping[ir.Node, str]) -> None:
    """Give the first reason, and name every other type of node that nothing can run."""
    if refusals:
        _, *others = dict.fromkeys(origins(node)[0][0] for node in refusals)
        more = f"; nothing can run {', '.join(others)} either" if others else ""
        raise ModelError(next(iter(refusals.values())) + more)
