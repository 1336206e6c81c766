"""Writes some nodes of a graph as an ONNX model of their own, for another engine to run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from opreg.interop.onnx._reading.graphs import FOR_RUNTIME, label, outer_values, subgraphs
from opreg.interop.onnx._reading.protos import ModelError, nodes_in, root_cause, subgraphs_of

_IR_VERSION = 10  # ONNX Runtime refuses one that is newer than itself, but not the newer types
_OLDEST_OPSET = 7  # of ONNX Runtime


def domain_of(node: ir.Node) -> str:
    return "" if node.domain == FOR_RUNTIME else node.domain


def _meaning(schema: Any) -> object:
    """Return all that a version of a node states, except its dtypes."""
    attributes = {name: (a.default_value, a.description) for name, a in schema.attributes.items()}
    ports = [(port.name, port.description) for port in (*schema.inputs, *schema.outputs)]
    return schema.doc, attributes, ports


def _opsets_for(node: ir.Node, opset: int) -> Iterator[int]:
    """Yield the opset that gave a node its form, and then older ones that lack only some dtypes."""
    floor = min(opset, _OLDEST_OPSET)
    if subgraphs(node) or not (domain_of(node) or onnx.defs.has(node.op_type, opset)):
        yield opset
    elif domain_of(node):
        yield floor
    else:
        own = schema = onnx.defs.get_schema(node.op_type, opset)
        while _meaning(schema) == _meaning(own):
            yield max(schema.since_version, floor)
            before = schema.since_version - 1
            if before < floor or not onnx.defs.has(node.op_type, before):
                break
            schema = onnx.defs.get_schema(node.op_type, before)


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
        values = dict.fromkeys(filter(None, [*self.inputs, *made]))
        self.names = {v: f"{v.name}#{number}" for number, v in enumerate(values) if v.name != ""}

    def equivalent_opsets(self) -> list[int]:
        """Return opsets in which the nodes mean what they do in their own, the best first.

        ONNX Runtime may not know the newest opset, and lacks kernels for some recent versions.
        """
        choices = [list(_opsets_for(node, self.opset)) for node in self.nodes]
        oldest = max(each[-1] for each in choices)
        newest = max(each[0] for each in choices)
        return sorted({v for each in choices for v in each if oldest <= v <= newest}, reverse=True)

    def _complete(self, node: ir.Node, proto: onnx.NodeProto) -> None:
        # A pass has dropped the blanks at the end, without which ONNX Runtime may abort.
        proto.input.extend([""] * (node.meta.get("input_count", 0) - len(proto.input)))
        for values, names in ((node.inputs, proto.input), (node.outputs, proto.output)):
            for index, value in enumerate(values[: len(names)]):
                if value in self.names:
                    names[index] = self.names[value]
        for graph, stated in zip(subgraphs(node), subgraphs_of(proto), strict=True):
            for pair in zip(graph, stated.node, strict=True):
                self._complete(*pair)

    def model(self) -> onnx.ModelProto:
        """Return a model that lacks only its inputs and initializers."""
        model = onnx.ModelProto(ir_version=_IR_VERSION)
        model.graph.name = "excerpt"
        for value, name in self.names.items():
            value.name = value.name or name  # onnx-ir writes no value that a pass left nameless
        for node in self.nodes:
            proto = model.graph.node.add()
            try:
                ir.serde.serialize_node_into(proto, node)
            except ir.serde.SerdeError as error:
                raise ModelError(f"{label(node)} is damaged: {root_cause(error)}") from None
            proto.domain, proto.name = domain_of(node), label(node)
            self._complete(node, proto)
        model.graph.output.extend(onnx.ValueInfoProto(name=self.names[v]) for v in self.outputs)
        model.opset_import.add(version=self.opset)
        for domain in {node.domain for node in nodes_in(model.graph)} - {""}:
            model.opset_import.add(domain=domain, version=self._opsets[domain])
        return model
