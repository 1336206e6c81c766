"""Small questions about a model in its stored form, and the error for one that cannot be used."""

from collections.abc import Iterator
from typing import TypeVar

import onnx

from opreg import OpregError
from opreg.extend import brief

Body = onnx.GraphProto | onnx.FunctionProto
_Body = TypeVar("_Body", bound=Body)

MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own nodes
# The nodes whose subgraphs a Session runs. Any other's go to another engine unchanged.
CONTROL_TYPES = ("If", "Loop", "Scan", "SequenceMap")


class ModelError(OpregError):
    """A model is unreadable or unsupported. Its message is one line."""


def one_line(error: BaseException | str) -> str:
    return " ".join(str(error).split())[:300]


def root_cause(error: BaseException) -> str:
    return root_cause(error.__cause__) if error.__cause__ else one_line(error)


def graphs_in(graph: _Body) -> Iterator[_Body | onnx.GraphProto]:
    """Yield a graph or a function, and the graphs nested in its `CONTROL_TYPES`."""
    yield graph
    for node in graph.node[:]:
        for subgraph in subgraphs_of(node) if node.op_type in CONTROL_TYPES else ():
            yield from graphs_in(subgraph)


def nodes_in(body: Body) -> list[onnx.NodeProto]:
    """Return the nodes of a graph or a function, and then those of its subgraphs."""
    nodes: list[onnx.NodeProto] = body.node[:]
    subgraphs = (each for node in filter(subgraphs_of, nodes) for each in subgraphs_of(node))
    return nodes + [node for subgraph in subgraphs for node in nodes_in(subgraph)]


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    # A loop over one of protobuf's lists ends by an exception, so a slice is twice as quick.
    attributes = node.attribute[:]
    return [each.g for each in attributes if each.HasField("g")] if attributes else []


def is_standard(part: onnx.NodeProto | onnx.OperatorSetIdProto) -> bool:
    return part.domain in ("", "ai.onnx")


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {"" if is_standard(each) else each.domain: each.version for each in owner.opset_import}


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))


def label_of(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {brief(name_of(node))}"
