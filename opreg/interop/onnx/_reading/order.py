"""Checks that each value is defined once, and sorts the nodes, which some converters do not."""

import graphlib

import onnx
import onnx_ir as ir

from opreg.extend import brief
from opreg.interop.onnx._reading.protos import (
    Body,
    ModelError,
    graphs_in,
    label_of,
    root_cause,
    subgraphs_of,
)
from opreg.interop.onnx._reading.types import disguise_maps


def _makers(body: Body) -> dict[str, int]:
    """Return the position of the node that makes each value, or -1 for one that is given."""
    if isinstance(body, onnx.GraphProto):
        makers = {each.name: -1 for part in (body.input, body.initializer) for each in part}
    else:
        makers = dict.fromkeys(body.input, -1)
    for position, node in enumerate(body.node[:]):
        for name in filter(None, node.output[:]):
            if name in makers:
                raise ModelError(f"{label_of(node)}: the value {brief(name)} is defined twice")
            makers[name] = position
    if not all(isinstance(name, str) for name in makers):
        raise ModelError("a tensor's name is not UTF-8")
    return makers


def _check_body(body: Body, unsorted: list[Body]) -> dict[str, onnx.NodeProto]:
    """Check a body and its subgraphs. Return what it takes from outside, each with a reader."""
    makers, is_sorted = _makers(body), True
    needs: dict[int, list[int]] = {}
    outer: dict[str, onnx.NodeProto] = {}
    for position, node in enumerate(body.node[:]):
        reads = dict.fromkeys(node.input[:], node)
        for subgraph in subgraphs_of(node):
            _own_outputs(subgraph)
            reads |= _check_body(subgraph, unsorted)
        needs[position] = []
        for name, reader in reads.items():
            if name in makers:
                needs[position].append(makers[name])
                is_sorted &= makers[name] < position
            elif name:
                outer[name] = reader
    for output in body.output:
        if (name := getattr(output, "name", output)) not in makers:
            raise ModelError(f"nothing computes the output {brief(name)}")
    if not is_sorted:
        unsorted.append(body)
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            node = body.node[error.args[1][0]]
            raise ModelError(f"{label_of(node)} depends on its own result: a cycle") from None
    return outer


def _own_outputs(body: Body) -> None:
    """Add an Identity for each output that a subgraph or a function only passes on."""
    made = {name for node in body.node for name in node.output}
    for index, output in enumerate(body.output):
        name = getattr(output, "name", output)
        if name in made:
            made.remove(name)  # so that a second output of this name gets its own
            continue
        own = f"{name}/output_{index}"
        body.node.add(op_type="Identity", input=[name], output=[own])
        if isinstance(body, onnx.GraphProto):
            body.output[index].name = own
        else:
            body.output[index] = own


def sort_nodes(model: onnx.ModelProto) -> None:
    """Sort in place. Refuse a cycle, and a value that is defined twice or never."""
    unsorted: list[Body] = []
    for function in model.functions:
        _own_outputs(function)
    for body in (model.graph, *model.functions):
        for name, reader in _check_body(body, unsorted).items():
            raise ModelError(f"{label_of(reader)} reads {brief(name)}, which nothing defines")
    if not unsorted:  # as a rule; the way through onnx-ir would double the time of loading
        return
    copy = onnx.ModelProto(
        ir_version=model.ir_version, graph=model.graph, functions=model.functions
    )
    for graph in graphs_in(copy.graph):
        disguise_maps(graph)
    try:
        sortable = ir.from_proto(copy)
        sortable.graph.sort()
        for each in sortable.functions.values():
            each.sort()
        copy = ir.to_proto(sortable)
    except (ir.serde.SerdeError, TypeError, ValueError) as error:
        raise ModelError(f"it is damaged: {root_cause(error)}") from None
    del model.graph.node[:], model.functions[:]
    model.graph.node.extend(copy.graph.node)
    model.functions.extend(copy.functions)
