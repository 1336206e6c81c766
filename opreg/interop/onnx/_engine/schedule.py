"""What is worked out once about a graph, whatever the sizes of its inputs."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from opreg.extend import Settings
from opreg.interop.onnx._engine.host import Host
from opreg.interop.onnx._lowering.table import Lowering, lowering_of
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._reading.graphs import FUSED, constant, from_sizes, is_on_numbers, reads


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
    """

    def __init__(self, graph: ir.Graph, opset: int, settings: Settings, host: Host) -> None:
        self.nodes, self.opset, self.settings, self.host = list(graph), opset, settings, host
        self.lowerings: dict[ir.Node, Lowering] = {}
        self.last_reads: dict[ir.Value, int] = {}
        self._constants: dict[ir.Value, Tensor] = {}
        self.from_sizes = from_sizes(graph)
        self._expiring: dict[tuple[int, int], list[ir.Value]] = {}
        self._outliving: dict[tuple[int, int], list[ir.Value]] = {}
        for position, node in enumerate(self.nodes):
            for value in reads(node):
                if value.const_value is None:
                    self.last_reads[value] = position
            if is_on_numbers(node) and (lowering := lowering_of(node)):
                self.lowerings[node] = lowering
        self.last_reads.update(dict.fromkeys(graph.outputs, len(self.nodes)))
        self.scales = _scales(self.nodes, self.from_sizes)
        self.horizons = list(range(len(self.nodes) + 1))
        for position, node in reversed(list(enumerate(self.nodes))):
            if node in self.lowerings or not self.from_sizes.isdisjoint(node.outputs):
                self.horizons[position] = self.horizons[position + 1]

    def expiring(self, start: int, stop: int) -> list[ir.Value]:
        """Return the values from before a stretch of nodes that nothing after it needs."""
        if (start, stop) not in self._expiring:
            stretch = self.nodes[start:stop]
            inputs = {value for node in stretch for value in reads(node)}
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
