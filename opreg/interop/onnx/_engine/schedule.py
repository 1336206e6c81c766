"""What is worked out once about a graph, whatever the sizes of its inputs."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from opreg.extend import Settings
from opreg.interop.onnx._engine.host import Host
from opreg.interop.onnx._lowering.table import Lowering, lowering_of
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._reading.graphs import (
    FUSED,
    constant,
    from_sizes,
    is_a,
    is_on_numbers,
    outer_values,
    steering,
    subgraphs,
)
from opreg.interop.onnx._reading.protos import CONTROL_TYPES


def _scales(nodes: Sequence[ir.Node], from_sizes: Container[ir.Value]) -> set[ir.Value]:
    found: set[ir.Value | None] = set()
    for node in reversed(nodes):
        if (node.domain, node.op_type) == (FUSED, "Attention"):
            stages = (stage for stage in node.meta["stages"] if stage.verb in ("mul", "div"))
            found.update(node.inputs[stage.places[0]] for stage in stages)
        elif any(value in found and value in from_sizes for value in node.outputs):
            found.update(node.inputs)
    return {value for value in found if value is not None and value in from_sizes}


class Schedule:
    """A graph's nodes in order, and when each value is needed.

    Attributes:
        lowerings: For each node that has one.
        horizons: For each position, where the next node is that no recording can take.
        last_reads: The position of each value's last reader. An output's is past the end.
        from_sizes: The values that follow from sizes and constants alone.
        scales: Those of them from which attention gets its scale.
        bodies: The schedules of its nodes' subgraphs, as far as a Session runs those itself.
        captures: The values of outer graphs that it reads, other than constants.
        steering: The nodes of the whole model that lead to an If's condition.
    """

    def __init__(
        self,
        graph: ir.Graph,
        opset: int,
        settings: Settings,
        host: Host,
        outer: "Schedule | None" = None,
    ) -> None:
        self.nodes, self.opset, self.settings, self.host = list(graph), opset, settings, host
        self.inputs, self.outputs = list(graph.inputs), list(graph.outputs)
        self.steering: set[ir.Node] = outer.steering if outer else steering(graph)
        self._constants: dict[ir.Value, Tensor] = outer._constants if outer else {}
        self.lowerings: dict[ir.Node, Lowering] = {}
        self.last_reads: dict[ir.Value, int] = {}
        self.bodies: dict[ir.Graph, Schedule] = {}
        self.from_sizes = from_sizes(graph)
        self._expiring: dict[tuple[int, int], list[ir.Value]] = {}
        self._outliving: dict[tuple[int, int], list[ir.Value]] = {}
        for position, node in enumerate(self.nodes):
            for body in subgraphs(node) if is_a(node, *CONTROL_TYPES) else ():
                self.bodies[body] = Schedule(body, opset, settings, host, self)
            for value in self._reads(node):
                if value.const_value is None:
                    self.last_reads[value] = position
            if is_on_numbers(node) and (lowering := lowering_of(node)):
                self.lowerings[node] = lowering
        self.last_reads.update(dict.fromkeys(graph.outputs, len(self.nodes)))
        variables = (value for value in self.last_reads if outer and value.const_value is None)
        own = {*self.inputs, *(value for node in self.nodes if outer for value in node.outputs)}
        self.captures = [value for value in variables if value not in own]
        self.scales = _scales(self.nodes, self.from_sizes)
        self.horizons = list(range(len(self.nodes) + 1))
        for position, node in reversed(list(enumerate(self.nodes))):
            is_recorded = node in self.lowerings or not self.from_sizes.isdisjoint(node.outputs)
            if is_recorded or self._may_inline(node):
                self.horizons[position] = self.horizons[position + 1]

    @property
    def is_all_recorded(self) -> bool:
        """Whether one recording may take all its nodes."""
        return self.horizons[0] == len(self.nodes)

    def _may_inline(self, node: ir.Node) -> bool:
        is_plain = is_a(node, "If", "Loop", "Scan") and is_on_numbers(node)
        return is_plain and any(self.bodies[body].is_all_recorded for body in subgraphs(node))

    def _reads(self, node: ir.Node) -> list[ir.Value]:
        inputs = [value for value in node.inputs if value is not None]
        if not is_a(node, *CONTROL_TYPES):
            return inputs + outer_values(node)
        return inputs + [value for body in subgraphs(node) for value in self.bodies[body].captures]

    def expiring(self, start: int, stop: int) -> list[ir.Value]:
        """Return the values from before a stretch of nodes that nothing after it needs."""
        if (start, stop) not in self._expiring:
            stretch = self.nodes[start:stop]
            inputs = {value for node in stretch for value in self._reads(node)}
            inputs.difference_update(value for node in stretch for value in node.outputs)
            expired = [each for each in inputs if self.last_reads.get(each, stop) < stop]
            self._expiring[start, stop] = expired
        return self._expiring[start, stop]

    def outliving(self, start: int, stop: int) -> list[ir.Value]:
        """Return the values that a stretch of nodes makes, and that are needed after it."""
        if (start, stop) not in self._outliving:
            made = (value for node in self.nodes[start:stop] for value in node.outputs)
            self._outliving[start, stop] = [v for v in made if self.last_reads.get(v, -1) >= stop]
        return self._outliving[start, stop]

    def constant_tensor(self, value: ir.Value) -> Tensor | None:
        """Return a constant's tensor. All recordings get the same, and so share its packing."""
        if value not in self._constants and (array := constant(value)) is not None:
            self._constants.setdefault(value, Tensor.of(array))
        return self._constants.get(value)
