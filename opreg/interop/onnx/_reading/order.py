"""Sorts nodes so that each comes after those that it reads. Some converters write them unsorted."""

import heapq
from collections.abc import Sequence

import onnx

from opreg.extend import brief
from opreg.interop.onnx._reading.protos import Body, ModelError, label_of, subgraphs_of


def _makers(body: Body) -> dict[str, int]:
    """Return the position of the node that makes each value, or -1 for one that is given."""
    if isinstance(body, onnx.GraphProto):
        makers = {each.name: -1 for part in (body.input, body.initializer) for each in part}
    else:
        makers = dict.fromkeys(body.input, -1)
    for position, node in enumerate(body.node):
        for name in filter(None, node.output):
            if name in makers:
                raise ModelError(f"{label_of(node)}: the value {brief(name)} is defined twice")
            makers[name] = position
    if not all(isinstance(name, str) for name in makers):
        raise ModelError("a tensor's name is not UTF-8")
    return makers


def _sorted(nodes: Sequence[onnx.NodeProto], needs: list[set[int]]) -> list[onnx.NodeProto]:
    """Take the first node that is ready each time, which keeps the author's order if it can."""
    readers: list[list[int]] = [[] for _ in nodes]
    for position, needed in enumerate(needs):
        for maker in needed:
            readers[maker].append(position)
    ready, result = [position for position, needed in enumerate(needs) if not needed], []
    while ready:
        position = heapq.heappop(ready)
        result.append(nodes[position])
        for reader in readers[position]:
            needs[reader].remove(position)
            if not needs[reader]:
                heapq.heappush(ready, reader)
    if len(result) < len(nodes):
        position = next(position for position, needed in enumerate(needs) if needed)
        for _ in nodes:  # a walk of this length ends on the cycle itself
            position = min(needs[position])
        raise ModelError(f"{label_of(nodes[position])} depends on its own result: a cycle")
    return result


def _sort(body: Body) -> dict[str, onnx.NodeProto]:
    """Sort a body and its subgraphs. Return each value that it takes from outside, and a reader."""
    makers, outer, needs = _makers(body), {}, []
    for node in body.node:
        reads = dict.fromkeys(node.input, node)
        for subgraph in subgraphs_of(node):
            _own_outputs(subgraph)
            reads |= _sort(subgraph)
        needed = set()
        for name, reader in reads.items():
            if name in makers:
                needed.add(makers[name])
            elif name:
                outer[name] = reader
        needs.append(needed - {-1})
    for output in body.output:
        if (name := getattr(output, "name", output)) not in makers:
            raise ModelError(f"nothing computes the output {brief(name)}")
    if any(needed and max(needed) >= position for position, needed in enumerate(needs)):
        nodes = onnx.GraphProto(node=_sorted(body.node, needs)).node
        del body.node[:]
        body.node.extend(nodes)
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


def sort_nodes(body: Body) -> None:
    """Sort in place. Refuse a cycle, and a value that is defined twice or never."""
    if isinstance(body, onnx.FunctionProto):
        _own_outputs(body)
    for name, reader in _sort(body).items():
        raise ModelError(f"{label_of(reader)} reads {brief(name)}, which nothing defines")
