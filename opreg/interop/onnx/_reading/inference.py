"""Finds the dtypes and shapes of a stored model's values, with ONNX's inference."""

import copy
import functools
from collections.abc import Mapping
from contextlib import suppress

import onnx
import onnx_ir as ir

from opreg.interop.onnx._reading.protos import MICROSOFT, graphs_in, opsets_of

_UNKNOWN = "opreg/unknown"
# For a node that inference skips, and so would leave all later ones without types: a node that
# gives each output the same type. Identity keeps the shape, Tile the rank, and Reshape neither.
_STAND_INS = {
    **dict.fromkeys(
        [("", each) for each in ("Gelu", "LayerNormalization", "RMSNormalization", "Swish")],
        ("Identity",),
    ),
    ("", "CastLike"): ("Reshape",),
    (MICROSOFT, "FusedMatMul"): ("Reshape",),
    (MICROSOFT, "RotaryEmbedding"): ("Identity",),
    (MICROSOFT, "Attention"): ("Tile", "Reshape"),
    (MICROSOFT, "MultiHeadAttention"): ("Tile", "Reshape", "Reshape"),
    (MICROSOFT, "GroupQueryAttention"): ("Tile", "Reshape", "Reshape"),
}


def _stand_ins(node: onnx.NodeProto, opset: int) -> list[onnx.NodeProto]:
    kinds = _STAND_INS.get((node.domain, node.op_type), ())
    if len(node.output) > len(kinds) or (not node.domain and onnx.defs.has(node.op_type, opset)):
        return []
    like = node.input[-1:] if node.op_type == "CastLike" else node.input[:1]
    return [
        onnx.helper.make_node(kind, [*like, *[_UNKNOWN] * (kind != "Identity")], [name])
        for kind, name in zip(kinds, node.output, strict=False)
        if name
    ]


def _put_stand_ins(graph: onnx.GraphProto, opset: int) -> list[tuple[int, int, onnx.NodeProto]]:
    """Return where each node's stand-ins start, how many they are, and the node."""
    hidden, added = [], 0
    for index, node in enumerate(graph.node[:]):
        if (node.domain, node.op_type) in _STAND_INS and (others := _stand_ins(node, opset)):
            hidden.append((index + added, len(others), copy.copy(node)))
            del graph.node[index + added]
            for other in reversed(others):
                graph.node.insert(index + added, other)
            added += len(others) - 1
    return hidden


def _forget_stored_types(graph: onnx.GraphProto) -> None:
    """Keep only what inference cannot find. Editing a model often leaves the rest out of date."""
    unknown = (node for node in graph.node[:] if node.domain or not onnx.defs.has(node.op_type))
    opaque = {name for node in unknown for name in node.output}
    kept = onnx.GraphProto(value_info=[each for each in graph.value_info if each.name in opaque])
    del graph.value_info[:]
    graph.value_info.extend(kept.value_info)
    for output in graph.output:
        if output.name not in opaque:
            output.ClearField("type")


def with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Add the dtypes and shapes that ONNX can infer. They only let more nodes be fused."""
    opset, hidden = opsets_of(model).get("", 0), []
    for graph in [*graphs_in(model.graph)]:
        hidden.append(_put_stand_ins(graph, opset))
        _forget_stored_types(graph)
        for dim in (dim for value in graph.input for dim in value.type.tensor_type.shape.dim):
            if dim.dim_value < 0:  # some exporters' way to leave a size open
                dim.ClearField("dim_value")
    model.ir_version = max(model.ir_version, 4)  # before 4, each initializer had to be an input
    # A node that ONNX stumbles over gets its own error when it runs.
    with suppress(Exception):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for graph, nodes in zip([*graphs_in(model.graph)], hidden, strict=True) if any(hidden) else ():
        for index, count, node in reversed(nodes):
            del graph.node[index : index + count]
            graph.node.insert(index, node)
    return model


def take_types(graph: onnx.GraphProto) -> dict[str, bytes]:
    """Remove the types of the inner values. Few of them differ, and onnx-ir would read each."""
    types = {each.name: each.type.SerializeToString() for each in graph.value_info[:]}
    graph.ClearField("value_info")
    return types


def _type_and_shape(stated: bytes) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
    kind = onnx.TypeProto.FromString(stated)
    shape = ir.serde.deserialize_type_proto_for_shape(kind)
    return ir.serde.deserialize_type_proto_for_type(kind), shape


def give_types(graph: ir.Graph, types: Mapping[str, bytes]) -> None:
    read = functools.cache(_type_and_shape)
    for value in (value for node in graph for value in node.outputs):
        if (stated := types.get(value.name or "")) and not value.is_graph_output():
            value.type, value.shape = read(stated)
