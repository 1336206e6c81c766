"""What the passes share: the walk over a model's nodes, and the ways to change one."""

from abc import abstractmethod
from collections.abc import Sequence

import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._reading.graphs import FUSED, all_graphs, constant, origins


class NodePass(ir.passes.InPlacePass):
    """A pass that looks at each node in turn, in subgraphs too."""

    model: ir.Model

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self.model, modified = model, False
        for graph in list(all_graphs(model)):
            for node in list(graph):
                modified |= node.graph is not None and self.rewrite(node, graph)
        return ir.passes.PassResult(model, modified)

    @abstractmethod
    def rewrite(self, node: ir.Node, graph: ir.Graph) -> bool:
        """Change what there is to change around one node, and return whether there was any."""


def constant_value(array: Array, name: str | None = None) -> ir.Value:
    tensor = ir.Tensor(array, name=name)
    kind, shape = ir.TensorType(tensor.dtype), ir.Shape(array.shape)
    return ir.Value(name=name, type=kind, shape=shape, const_value=tensor)


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    node.resize_inputs(max(index + 1, len(node.inputs)))
    node.replace_input_with(index, value)


def is_layer(node: ir.Node) -> bool:
    """Say whether a node ends in an epilogue: a convolution, or a product with a constant matrix.

    Once fused, its inputs are the data, the weight, the bias and the residual.
    """
    if node.domain not in ("", FUSED) or len(node.inputs) < 2 or len(node.outputs) != 1:
        return False
    weight = constant(node.inputs[1])
    is_matrix = weight is not None and weight.ndim == 2 and weight.dtype.kind not in "iu"
    return node.op_type in ("Conv", "ConvTranspose") or (node.op_type == "MatMul" and is_matrix)


def absorb(layer: ir.Node, followers: Sequence[ir.Node], graph: ir.Graph) -> None:
    """Let a node stand for those after it, of which only the last has readers among the rest."""
    layer.meta["origins"] = origins(layer) + tuple(x for node in followers for x in origins(node))
    layer.domain, last = FUSED, followers[-1].outputs[0]
    layer.outputs[0].shape = last.shape
    last.replace_all_uses_with(layer.outputs[0], replace_graph_outputs=True)
    graph.remove(followers, safe=True)
