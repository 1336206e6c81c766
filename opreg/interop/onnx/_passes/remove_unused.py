"""Removes the nodes that no output depends on, and the extra results that nothing reads."""

import onnx_ir as ir

from opreg.interop.onnx._reading.graphs import all_graphs, is_a, is_used

# Their other results are only by-products. Those of BatchNormalization, say, change its meaning.
_WITH_EXTRAS = ("Dropout", "LayerNormalization", "MaxPool")


def _remove(node: ir.Node, graph: ir.Graph) -> None:
    for inner in ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node])):
        for index in range(len(inner.inputs)):
            inner.replace_input_with(index, None)
    graph.remove(node)


class RemoveUnused(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for graph in reversed(list(all_graphs(model))):
            for node in reversed(graph):
                if not any(map(is_used, node.outputs)):
                    _remove(node, graph)
                elif is_a(node, *_WITH_EXTRAS) and not any(map(is_used, node.outputs[1:])):
                    node.resize_outputs(1)
        return ir.passes.PassResult(model, True)
