"""Keeps one of each set of equal nodes that state a constant or work out sizes.

An exporter writes these anew for each use, so that they can be half of a model's nodes. All the
later work is spared for those that go.
"""

from collections.abc import Hashable

import onnx

from opreg.interop.onnx._reading.protos import nodes_in, subgraphs_of

_SOURCES = frozenset({"Constant", "Shape", "Size"})
_ON_SIZES = frozenset(
    {
        *("Add", "Sub", "Mul", "Div", "Cast", "Equal", "Where", "ConstantOfShape", "Range"),
        *("Concat", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"),
    }
)


def _read_by_bodies(node: onnx.NodeProto) -> set[str]:
    inner = (each for body in subgraphs_of(node) for each in nodes_in(body))
    return {name for each in inner for name in each.input[:]}


def merge_twins(graph: onnx.GraphProto) -> None:
    """Change one sorted graph in place. An output stays, as does what a subgraph reads."""
    nodes, sizes = graph.node[:], {each.name for each in graph.initializer}
    kept = {each.name for each in graph.output}
    kept.update(*map(_read_by_bodies, filter(subgraphs_of, nodes)))
    firsts: dict[Hashable, str] = {}
    renamed: dict[str, str] = {}
    twins = []
    for position, node in enumerate(nodes):
        inputs, op_type = node.input[:], node.op_type
        if not renamed.keys().isdisjoint(inputs):
            node.input[:] = inputs = [renamed.get(name, name) for name in inputs]
        is_size = op_type in _SOURCES or (op_type in _ON_SIZES and sizes.issuperset(inputs))
        if not is_size or node.domain or len(outputs := node.output[:]) != 1 or not outputs[0]:
            continue
        (name,) = outputs
        sizes.add(name)
        settings = (x.SerializeToString() for x in node.attribute[:] + node.metadata_props[:])
        first = firsts.setdefault((op_type, *inputs, *settings), name)
        if first != name and name not in kept:
            renamed[name] = first
            twins.append(position)
    for position in reversed(twins):
        del graph.node[position]
