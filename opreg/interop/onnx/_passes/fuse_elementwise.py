"""Makes one node of each group of elementwise nodes that leads to a single value.

The graph is walked from its end. A node joins a group if all its readers are in that group, and
otherwise starts its own. So only a group's last value is seen from outside: no cycle can arise,
and nothing is computed twice.
"""

import onnx_ir as ir

from opreg.elementwise import MAX_STEPS
from opreg.interop.onnx._lowering.elementwise import FUSED_TYPE, Member
from opreg.interop.onnx._lowering.elementwise.formulas import FORMULAS, why_unsupported
from opreg.interop.onnx._passes.editing import set_inputs
from opreg.interop.onnx._reading.graphs import FUSED, all_graphs, from_sizes, origins, steering


def _is_fusable(node: ir.Node) -> bool:
    """A fused node cannot be declined later, so its dtypes must be known and right by now."""
    if node.domain or node.op_type not in FORMULAS or len(node.inputs) > MAX_STEPS:
        return False
    given = [value for value in node.inputs if value is not None]
    if not all(isinstance(value.type, ir.TensorType) and value.dtype for value in given):
        return False
    dtypes = [value.dtype.numpy() if value and value.dtype else None for value in node.inputs]
    return not why_unsupported(node, dtypes)


def _groups(graph: ir.Graph, deciding: set[ir.Node]) -> list[list[ir.Node]]:
    """Return the groups of more than one node, each in the graph's order."""
    lasts: dict[ir.Node, ir.Node] = {}
    groups: dict[ir.Node, list[ir.Node]] = {}
    left_alone = from_sizes(graph)  # as they are, they cost a run nothing
    for node in reversed(graph):
        if left_alone.isdisjoint(node.outputs) and node not in deciding and _is_fusable(node):
            result = node.outputs[0]
            readers = {lasts.get(reader) for reader in result.consumers()}
            shared = readers.pop() if len(readers) == 1 and not result.is_graph_output() else None
            # One call takes no more, and the cost of a node grows with the square of its inputs.
            lasts[node] = node if shared is None or len(groups[shared]) == MAX_STEPS else shared
            groups.setdefault(lasts[node], []).append(node)
    return [group[::-1] for group in groups.values() if len(group) > 1]


def _fuse(nodes: list[ir.Node], graph: ir.Graph) -> None:
    """Turn the last node into one that stands for them all."""
    results = dict.fromkeys(node.outputs[0] for node in nodes)
    inputs = dict.fromkeys(value for node in nodes for value in node.inputs if value not in results)
    places = {value: place for place, value in enumerate([*inputs, *results])}
    *others, last = nodes
    last.meta["members"] = [Member.of(n, [places[value] for value in n.inputs]) for n in nodes]
    last.meta["origins"] = [each for node in nodes for each in origins(node)]
    last.domain, last.op_type = FUSED, FUSED_TYPE
    last.attributes.clear()
    set_inputs(last, list(inputs))
    graph.remove(others, safe=True)


def fuse_elementwise(model: ir.Model) -> None:
    deciding = steering(model.graph)
    for graph in all_graphs(model):
        for group in _groups(graph, deciding):
            _fuse(group, graph)
