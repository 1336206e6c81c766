"""Writes some nodes of a graph as an ONNX model of their own, for another engine to run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from opreg.interop.onnx._graphs import FOR_RUNTIME, label, outer_values, subgraphs
from opreg.interop.onnx._model import nodes_in, subgraphs_of

_IR_VERSION = 10  # ONNX Runtime refuses one that is newer than itself, but not the newer types
_OLDEST_OPSET = 7  # of ONNX Runtime


def domain_of(node: ir.Node) -> str:
    return "" if node.domain == FOR_RUNTIME else node.domain


def _oldest_opset(node: ir.Node, opset: int) -> int:
    """Return the first opset that gives a node its meaning. An engine may not know the last."""
    if subgraphs(node) or not (domain_of(node) or onnx.defs.has(node.op_type, opset)):
        return opset
    since = 1 if domain_of(node) else onnx.defs.get_schema(node.op_type, opset).since_version
    return max(since, min(opset, _OLDEST_OPSET))


class Excerpt:
    """Nodes in a row, of one opset.

    Attributes:
        inputs: What they read from outside, constants too. For one node, its inputs come first.
        outputs: What is wanted of them, without any that a node leaves out.
        names: What the model calls each value. The passes leave the values' own names in disorder.
    """

    def __init__(
        self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], opsets: Mapping[str, int]
    ) -> None:
        self.nodes, self._opsets = nodes, opsets
        self.opset = nodes[0].version or opsets.get("", _OLDEST_OPSET)
        self.outputs = [value for value in outputs if value.name != ""]
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = (value for node in nodes for value in (*node.inputs, *outer_values(node)))
        self.inputs = [value for value in read if value not in made]
        others = f" with the {len(nodes) - 1} after it" if len(nodes) > 1 else ""
        self.label = label(nodes[0]) + others
        self.names = {
            value: f"{value.name}#{number}"
            for number, value in enumerate(dict.fromkeys(filter(None, [*self.inputs, *made])))
            if value.name != ""
        }

    @property
    def has_functions(self) -> bool:
        """Whether a node may be spelt out in others, which can need the ranks of its inputs."""
        standard = (n.op_type for n in self.nodes if not n.domain and onnx.defs.has(n.op_type))
        schemas: Iterator[Any] = map(onnx.defs.get_schema, standard)
        return any(each.has_context_dependent_function for each in schemas)

    def _rename(self, node: ir.Node, proto: onnx.NodeProto) -> None:
        for values, names in ((node.inputs, proto.input), (node.outputs, proto.output)):
            for index, value in enumerate(values[: len(names)]):
                if value in self.names:
                    names[index] = self.names[value]
        for graph, stated in zip(subgraphs(node), subgraphs_of(proto), strict=True):
            for pair in zip(graph, stated.node, strict=True):
                self._rename(*pair)

    def model(self) -> onnx.ModelProto:
        """Return a model that lacks only its inputs and initializers."""
        model = onnx.ModelProto(ir_version=_IR_VERSION)
        model.graph.name = "excerpt"
        for node in self.nodes:
            proto = model.graph.node.add()
            ir.serde.serialize_node_into(proto, node)
            proto.domain, proto.name = domain_of(node), label(node)
            self._rename(node, proto)
        model.graph.output.extend(onnx.ValueInfoProto(name=self.names[v]) for v in self.outputs)
        model.opset_import.add(version=max(_oldest_opset(n, self.opset) for n in self.nodes))
        for domain in {node.domain for node in nodes_in(model.graph)} - {""}:
            model.opset_import.add(domain=domain, version=self._opsets[domain])
        return model
