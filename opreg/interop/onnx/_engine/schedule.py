"""What is worked out once about a graph, whatever the sizes of its inputs."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping
from typing import Any

import onnx_ir as ir

from opreg.extend import Array, Settings
from opreg.interop.onnx._engine.host import Host
from opreg.interop.onnx._engine.precedents import Precedents
from opreg.interop.onnx._lowering.table import Lowering, lowering_of
from opreg.interop.onnx._lowering.tensor import Tensor, is_numeric
from opreg.interop.onnx._reading.graphs import constant, from_sizes, is_on_numbers, reads

_MAX_READ_AHEAD = 64  # elements, which is room for any shape
_MAX_PRECEDENTS = 2048


class Schedule:
    """A graph's nodes in order, and when each value is needed.

    Attributes:
        lowerings: For each node that has one.
        horizons: For each position, where the next node is that no recording can take.
        last_reads: The position of each value's last reader. An output's is past the end.
    """

    def __init__(self, graph: ir.Graph, opset: int, settings: Settings, host: Host) -> None:
        self.nodes, self.opset, self.settings, self.host = list(graph), opset, settings, host
        self.lowerings: dict[ir.Node, Lowering] = {}
        self.precedents = Precedents(min(4 * len(self.nodes) + 1, _MAX_PRECEDENTS))
        self._readers: dict[ir.Value, list[int]] = {}
        self._constants: dict[ir.Value, Tensor] = {}
        self._from_sizes = from_sizes(graph)
        self._steering: set[ir.Value] = set()  # what a lowering has needed the contents of
        self._imports: dict[int, list[ir.Value]] = {}
        self._expiring: dict[tuple[int, int], list[ir.Value]] = {}
        self._outliving: dict[tuple[int, int], list[ir.Value]] = {}
        for position, node in enumerate(self.nodes):
            for value in reads(node):
                if value.const_value is None:
                    self._readers.setdefault(value, []).append(position)
            if is_on_numbers(node) and (lowering := lowering_of(node)):
                self.lowerings[node] = lowering
        self.last_reads = {value: readers[-1] for value, readers in self._readers.items()}
        self.last_reads.update(dict.fromkeys(graph.outputs, len(self.nodes)))
        self.horizons = list(range(len(self.nodes) + 1))
        for position, node in reversed(list(enumerate(self.nodes))):
            if node in self.lowerings or not self._from_sizes.isdisjoint(node.outputs):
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
            tensor = Tensor.of(array)
            tensor.buffer.is_constant = True
            self._constants.setdefault(value, tensor)
        return self._constants.get(value)

    def is_read_ahead(self, value: ir.Value, array: Array) -> bool:
        """Say whether a recording is made for an array's contents, and not only for its size."""
        is_small = value in self._from_sizes and array.size <= _MAX_READ_AHEAD
        return is_small or value in self._steering

    def read_ahead(self, value: ir.Value, array: Array) -> None:
        if not self.is_read_ahead(value, array):
            self._steering.add(value)

    def _is_read_from(self, start: int, value: ir.Value) -> bool:
        """Say whether a recording from this position may read a value."""
        readers = self._readers.get(value, [])
        return bisect_left(readers, start) < bisect_left(readers, self.horizons[start])

    def key(self, start: int, arrays: Mapping[ir.Value, Any]) -> Hashable:
        """Describe all that a recording from this position may depend on."""
        if start not in self._imports:
            self._imports[start] = [each for each in arrays if self._is_read_from(start, each)]
        key: list[Any] = []
        for value in self._imports[start]:
            array = arrays[value]
            if not is_numeric(array):  # its type was not known in advance
                key.append(None)
                continue
            contents = array.tobytes() if self.is_read_ahead(value, array) else None
            key += array.shape, array.strides, array.dtype, contents
        return tuple(key)
