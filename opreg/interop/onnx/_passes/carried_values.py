"""Takes out of a Loop the values that it need not carry from round to round."""

from collections.abc import Iterable

import onnx_ir as ir

from opreg.interop.onnx._passes.editing import drop_unread, node_pass, producer_of, set_inputs
from opreg.interop.onnx._reading.graphs import FUSED, is_a, only_reader, origins, subgraphs


def _carried(node: ir.Node) -> Iterable[int]:
    """Return the places of a Loop's carried values, from the last."""
    if not is_a(node, "Loop"):
        return ()
    (body,), count = subgraphs(node), len(node.inputs) - 2
    if len(body.inputs) != count + 2 or not count <= len(node.outputs) == len(body.outputs) - 1:
        return ()  # it gets its own error when it runs
    return reversed(range(count))


def _drop(node: ir.Node, at: int, body: ir.Graph) -> None:
    """Stop carrying a value, whose last state nothing reads."""
    drop_unread(body.outputs.pop(at + 1), body)
    body.inputs.pop(at + 2)
    set_inputs(node, [*node.inputs[: at + 2], *node.inputs[at + 3 :]])
    # A node loses only its last output, so the later ones move up.
    for earlier, later in zip(node.outputs[at:], node.outputs[at + 1 :], strict=False):
        earlier.name, earlier.type, earlier.shape = later.name, later.type, later.shape
        later.replace_all_uses_with(earlier, replace_graph_outputs=True)
    node.resize_outputs(len(node.outputs) - 1)


def _is_unchanged(given: ir.Value, result: ir.Value) -> bool:
    maker = result.producer()
    return maker is not None and is_a(maker, "Identity") and maker.inputs[0] is given


@node_pass
def hoist_invariants(node: ir.Node, graph: ir.Graph) -> None:
    """TensorFlow's loops carry their weights, which would be copied in each round, and not packed.

    The body reads such a value from outside instead.
    """
    for at in _carried(node):
        (body,) = subgraphs(node)
        initial, final = node.inputs[at + 2], node.outputs[at]
        given, result = body.inputs[at + 2], body.outputs[at + 1]
        is_needed = final.is_graph_output() or given.is_graph_output() or len(node.outputs) == 1
        if initial is None or is_needed or not _is_unchanged(given, result):
            continue
        given.replace_all_uses_with(initial)
        final.replace_all_uses_with(initial)
        _drop(node, at, body)


def _appended(given: ir.Value, result: ir.Value, body: ir.Graph) -> ir.Value | None:
    """Return the tensor that a round adds to the end of a list, if that is all it does with it."""
    insert = only_reader(given)
    if not (insert and is_a(insert, "SequenceInsert") and insert.outputs[0] is result):
        return None
    element, is_once = insert.inputs[1], [*body.outputs].count(result) == 1
    if len(insert.inputs) > 2 or result.uses() or not is_once or element is None:
        return None
    maker = element.producer()
    return element if maker is not None and maker.graph is body else None


@node_pass
def stack_lists(node: ir.Node, graph: ir.Graph) -> None:
    """PyTorch's loops append to a list that is then stacked, which a scan output does by itself."""
    for at in _carried(node):
        (body,), initial = subgraphs(node), node.inputs[at + 2]
        stack = only_reader(node.outputs[at])
        element = _appended(body.inputs[at + 2], body.outputs[at + 1], body)
        if not (stack and element and is_a(producer_of(initial), "SequenceEmpty")):
            continue
        if not (is_a(stack, "ConcatFromSequence") and stack.attributes.get_int("new_axis")):
            continue
        body.outputs.append(element)
        node.resize_outputs(len(node.outputs) + 1)
        rows = node.outputs[-1]
        rows.name, rows.type = stack.outputs[0].name, element.type
        stack.meta["origins"] = origins(stack)
        stack.domain, stack.op_type = FUSED, "MoveFirstAxis"
        set_inputs(stack, [rows])
        _drop(node, at, body)
        drop_unread(initial, graph)
