"""Replaces a node of a stored model by others, which shape inference and the passes know."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from opreg.interop.onnx._reading.functions import OPSET_KEY
from opreg.interop.onnx._reading.protos import name_of

RESTATES_KEY = "opreg.restates"  # in a node's `metadata_props`, the type of the node that it serves
_FIRST_OPSET = 10  # that has QuantizeLinear, and a Slice that takes inputs


class Writer:
    """Writes the nodes that replace one, as in `w("Add", a, b)`. Values are given by name."""

    def __init__(
        self,
        node: onnx.NodeProto,
        graph: onnx.GraphProto,
        constants: Mapping[str, TensorProto],
        opset: int,
    ) -> None:
        self.node, self._graph, self.constants, self.opset = node, graph, constants, opset
        self.attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        result = f"{self.node.output[0]}/opreg/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [result], name_of(self.node)))
        self.nodes[-1].attribute.extend(map(helper.make_attribute, attributes, attributes.values()))
        self.nodes[-1].metadata_props.add(key=RESTATES_KEY, value=self.node.op_type)
        return result

    def in_opset(self, opset: int, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Write a node that keeps its meaning in this opset, whatever the model's is."""
        result = self(op_type, *inputs, **attributes)
        self.nodes[-1].metadata_props.add(key=OPSET_KEY, value=str(opset))
        return result

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"{self.node.output[0]}/opreg/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def real(self, x: str, scale: str, zero: str = "", **axis: int) -> str:
        return self("DequantizeLinear", x, scale, zero, **axis)

    def quantized(self, x: str, scale: str, zero: str) -> str:
        return self("QuantizeLinear", x, scale, zero)

    def finish(self, results: list[str]) -> list[onnx.NodeProto]:
        """Give the results the names of the node's outputs."""
        names = {old: new for old, new in zip(results, self.node.output, strict=False) if new}
        for values in (each for node in self.nodes for each in (node.input, node.output)):
            values[:] = [names.get(name, name) for name in values]
        return self.nodes


class Rule(NamedTuple):
    """How to restate a type of node.

    Attributes:
        inputs: A pattern for the inputs, which has "x" for one that is given and "-" for one that
            is left out.
        arity: How many inputs `restate` takes, unless it takes any number.
    """

    restate: Callable[..., str | list[str]]
    inputs: str
    arity: int = 0
    outputs: int = 1
    takes: Callable[[Writer], bool] = lambda _: True


Rules = Mapping[tuple[str, str], Rule]  # by the domain and the type of a node


def _restated(w: Writer, rule: Rule) -> list[onnx.NodeProto] | None:
    inputs = w.node.input
    inputs.extend([""] * (rule.arity - len(inputs)))  # ONNX Runtime, too, aborts on a short list
    fits = re.fullmatch(rule.inputs, "".join("x" if name else "-" for name in inputs))
    if not (fits and 1 <= len(w.node.output) <= rule.outputs and rule.takes(w)):
        return None
    results = rule.restate(w, *inputs)
    return w.finish([results] if isinstance(results, str) else results)


def restate_nodes(graph: onnx.GraphProto, rules: Rules, opset: int) -> None:
    """Change one graph in place, but not its subgraphs."""
    constants = {each.name: each for each in graph.initializer}
    for index in reversed(range(len(graph.node) if opset >= _FIRST_OPSET else 0)):
        node = graph.node[index]
        rule = rules.get((node.domain, node.op_type))
        if rule and (nodes := _restated(Writer(node, graph, constants, opset), rule)):
            for made in reversed(nodes):
                graph.node.insert(index + 1, made)
            del graph.node[index]
