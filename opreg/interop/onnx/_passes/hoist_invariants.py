"""Takes out of a Loop the values that it carries from round to round unchanged."""

import onnx_ir as ir

from opreg.interop.onnx._passes.editing import drop_unread, node_pass, set_inputs
from opreg.interop.onnx._reading.graphs import is_a, subgraphs


def _is_unchanged(given: ir.Value, result: ir.Value) -> bool:
    maker = result.producer()
    return maker is not None and is_a(maker, "Identity") and maker.inputs[0] is given


@node_pass
def hoist_invariants(node: ir.Node, graph: ir.Graph) -> None:
    """TensorFlow's loops carry their weights, which would be copied in each round, and not packed.

    The body reads such a value from outside instead.
    """
    if not is_a(node, "Loop"):
        return
    (body,) = subgraphs(node)
    count = len(node.inputs) - 2
    if len(body.inputs) != count + 2 or not count <= len(node.outputs) == len(body.outputs) - 1:
        return  # it gets its own error when it runs
    for at in reversed(range(count)):
        initial, final = node.inputs[at + 2], node.outputs[at]
        given, result = body.inputs[at + 2], body.outputs[at + 1]
        is_needed = final.is_graph_output() or given.is_graph_output() or len(node.outputs) == 1
        if initial is None or is_needed or not _is_unchanged(given, result):
            continue
        given.replace_all_uses_with(initial)
        final.replace_all_uses_with(initial)
        body.inputs.pop(at + 2)
        body.outputs.pop(at + 1)
        drop_unread(result, body)
        set_inputs(node, [*node.inputs[: at + 2], *node.inputs[at + 3 :]])
        # A node loses only its last output, so the later ones move up.
        for earlier, later in zip(node.outputs[at:], node.outputs[at + 1 :], strict=False):
            earlier.name, earlier.type, earlier.shape = later.name, later.type, later.shape
            later.replace_all_uses_with(earlier, replace_graph_outputs=True)
        node.resize_outputs(len(node.outputs) - 1)
