"""Finds the neighbouring nodes that go to ONNX Runtime together, and those that nothing can run."""

import itertools
from collections.abc import Hashable, Iterator, Mapping

import onnx_ir as ir

from opreg.interop.onnx._engine.host import Task, Unsupported
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._reading.graphs import is_a, origins
from opreg.interop.onnx._reading.protos import CONTROL_TYPES, ModelError


def _only_passes_on(node: ir.Node) -> bool:
    """Say whether a node calls no operator, and so need not come between two for ONNX Runtime."""
    if is_a(node, "Cast") and (source := node.inputs[0]):
        return source.dtype == node.attributes.get_int("to")
    return is_a(node, "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def _stretches(schedule: Schedule) -> Iterator[range]:
    """Yield the positions of nodes in a row that could go to ONNX Runtime as one model."""

    def is_recorded(position: int) -> bool:
        return schedule.horizons[position] > position

    def kind(position: int) -> Hashable:
        node = schedule.nodes[position]
        if is_recorded(position):
            can_go = _only_passes_on(node)
        else:
            is_control = is_a(node, *CONTROL_TYPES)
            rule = None if is_control else schedule.host.task(node).rule
            can_go = not (is_control or (rule and rule.is_for_fault))
        return can_go and ("opset", node.version)

    for can_go, group in itertools.groupby(range(len(schedule.nodes)), kind):
        if can_go and (outside := list(itertools.filterfalse(is_recorded, group))):
            yield range(outside[0], outside[-1] + 1)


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
            if not all(n in schedule.lowerings or host.task(n).has_numpy_code for n in nodes):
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
