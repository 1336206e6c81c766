"""What the passes share: the walk over a model's nodes, and the ways to change one."""

from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from opreg.extend import Array
from opreg.interop.onnx._reading.graphs import (
    FUSED,
    constant,
    is_a,
    is_used,
    listed_graphs,
    origins,
)

Operand = ir.Value | None


def each_node(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Graph]]:
    """Yield each node with its graph, in subgraphs too, unless it is removed before its turn."""
    for graph, nodes in listed_graphs(model.graph):
        for node in nodes:
            if node.graph is not None:
                yield node, graph


def node_pass(rewrite: Callable[[ir.Node, ir.Graph], None]) -> Callable[[ir.Model], None]:
    """Make a pass of a function that changes what there is to change around one node."""

    def run(model: ir.Model) -> None:
        for node, graph in each_node(model):
            rewrite(node, graph)

    return run


def constant_value(array: Array, name: str | None = None) -> ir.Value:
    tensor = ir.Tensor(array, name=name)
    kind, shape = ir.TensorType(tensor.dtype), ir.Shape(array.shape)
    return ir.Value(name=name, type=kind, shape=shape, const_value=tensor)


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    node.resize_inputs(max(index + 1, len(node.inputs)))
    node.replace_input_with(index, value)


def set_inputs(node: ir.Node, values: Sequence[Operand]) -> None:
    node.resize_inputs(len(values))
    for index, value in enumerate(values):
        node.replace_input_with(index, value)


def is_layer(node: ir.Node) -> bool:
    """Say whether a node ends in an epilogue: a convolution, or a product with a constant matrix.

    Once fused, its inputs are the data, the weight, the bias and the residual.
    """
    if is_a(node, "ConvDynamic", "MatMulDynamic", domain=FUSED):
        return True
    if node.op_type not in ("Conv", "ConvTranspose", "MatMul") or node.domain not in ("", FUSED):
        return False
    if len(node.inputs) < 2 or len(node.outputs) != 1:
        return False
    weight = constant(node.inputs[1])
    is_matrix = weight is not None and weight.ndim == 2 and weight.dtype.kind not in "iu"
    return is_matrix or node.op_type != "MatMul"


def absorb(layer: ir.Node, followers: Sequence[ir.Node], graph: ir.Graph) -> None:
    """Let a node stand for those after it, of which only the last has readers among the rest."""
    layer.meta["origins"] = origins(layer) + tuple(x for node in followers for x in origins(node))
    layer.domain, last = FUSED, followers[-1].outputs[0]
    layer.outputs[0].shape = last.shape
    last.replace_all_uses_with(layer.outputs[0], replace_graph_outputs=True)
    graph.remove(followers, safe=True)


def producer_of(value: Operand) -> ir.Node | None:
    return None if value is None else value.producer()


def operands_of(value: Operand, op_type: str) -> tuple[Operand, Operand]:
    """Return the first two inputs of the node that made a value, if it has this type."""
    node = producer_of(value)
    # Before opset 7, `axis` changed how the operands line up.
    if node is None or not is_a(node, op_type) or "axis" in node.attributes:
        return None, None
    return input_at(node, 0), input_at(node, 1)


def is_shape_of(value: Operand, x: Operand) -> bool:
    """Say whether a value is the result of a Shape node, on all the axes of x."""
    node = producer_of(value)
    if node is None or not is_a(node, "Shape") or node.inputs[0] is not x:
        return False
    return "end" not in node.attributes and not node.attributes.get_int("start")


def drop_unread(value: Operand, graph: ir.Graph) -> list[tuple[str, str]]:
    """Remove the nodes that lead only to a value that nothing reads, and return their origins."""
    node = producer_of(value)
    if node is None or node.graph is not graph or any(map(is_used, node.outputs)):
        return []
    inputs = list(node.inputs)
    graph.remove(node, safe=True)
    return [*(each for given in inputs for each in drop_unread(given, graph)), *origins(node)]


def restate_node(node: ir.Node, op_type: str, inputs: Sequence[Operand], graph: ir.Graph) -> None:
    """Make a node a fused one of other inputs. It stands for the nodes that only it needed too."""
    own, before = origins(node), list(node.inputs)
    node.domain, node.op_type = FUSED, op_type
    node.attributes.clear()
    set_inputs(node, inputs)
    dropped = [each for value in before for each in drop_unread(value, graph)]
    node.meta["origins"] = [*dropped, *own]
