"""Reads a model's file, and refuses one that cannot be used."""

import math
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner

from opreg._errors import OpregError, brief
from opreg.interop.onnx._calls import OPERATORS


class ModelError(OpregError):
    """A model is unreadable or unsupported. Its message is one line."""


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and all those nested in it."""
    yield graph
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            yield from graphs_in(subgraph)


def nodes_in(body: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.NodeProto]:
    """Return the nodes of a graph or a function, and then those of its subgraphs."""
    subgraphs = (subgraph for node in body.node for subgraph in subgraphs_of(node))
    return [*body.node, *(node for subgraph in subgraphs for node in nodes_in(subgraph))]


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def is_standard(part: onnx.NodeProto | onnx.OperatorSetIdProto) -> bool:
    return part.domain in ("", "ai.onnx")


def is_convolution(node: onnx.NodeProto) -> bool:
    return is_standard(node) and node.op_type in OPERATORS


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))


def label_of(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {brief(name_of(node))}"


def _parse(path: Path) -> onnx.ModelProto:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}") from None
    if not content:
        raise ModelError("the file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError("this is a Git LFS pointer, not the model: run `git lfs pull`")
    try:
        model = onnx.load_model_from_string(content)
    except Exception:  # its type depends on protobuf's implementation
        model = onnx.ModelProto()
    if not (model.HasField("graph") and any(map(is_standard, model.opset_import))):
        raise ModelError("this is not an ONNX model, or it is truncated")
    return model


def _check_support(model: onnx.ModelProto) -> None:
    newest, installed = onnx.defs.onnx_opset_version(), f"onnx {onnx.__version__}"
    for opset in model.opset_import:
        if is_standard(opset) and not 1 <= opset.version <= newest:
            raise ModelError(f"opset {opset.version} is unsupported: {installed} has 1 to {newest}")
    used = {node.op_type for node in nodes_in(model.graph) if is_standard(node)}
    for op_type in sorted(used, key=str):
        if not (isinstance(op_type, str) and onnx.defs.has(op_type)):
            raise ModelError(f"the operator {brief(op_type)} is unsupported: {installed} lacks it")


def _check_strides(model: onnx.ModelProto) -> None:
    """Refuse a stride of 0: inference in older onnx divides by it, which kills the process."""
    for node in nodes_in(model.graph):
        strides = [size for each in node.attribute if each.name == "strides" for size in each.ints]
        if is_standard(node) and 0 in strides:
            raise ModelError(
                f"{label_of(node)}: strides takes integers of 1 or more, got {brief(strides)}"
            )


def _drop_weights(model: onnx.ModelProto) -> None:
    """Remove the values of large weights, keeping their shapes.

    ONNX's shape inference never reads them, but it copies the whole model, and refuses one over 2
    GB.
    """
    for graph in graphs_in(model.graph):
        for tensor in graph.initializer:
            if len(tensor.dims) > 1 and math.prod(tensor.dims) > 1024:
                tensor.ClearField("raw_data")
        for sparse in graph.sparse_initializer:  # inference takes no sparse weight
            values = sparse.values
            graph.initializer.add(name=values.name, data_type=values.data_type, dims=sparse.dims)
        graph.ClearField("sparse_initializer")


def _spell_out_defaults(model: onnx.ModelProto) -> None:
    """Write each function's default attributes into its calls, since the inliner drops them."""
    defaults = {
        (each.domain, each.name, each.overload): each.attribute_proto for each in model.functions
    }
    for node in (node for body in (model.graph, *model.functions) for node in nodes_in(body)):
        given = {attribute.name for attribute in node.attribute}
        known = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(each for each in known if each.name not in given)


def read_model(path: Path) -> onnx.ModelProto:
    """Return the model with its functions inlined, and without the values of its large weights."""
    model = _parse(path)
    # ONNX's C++ errors reach Python as several unrelated types.
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except Exception as error:
        raise ModelError(f"its external data cannot be read: {one_line(error)}") from None
    _drop_weights(model)
    if model.functions:
        _spell_out_defaults(model)
        try:
            model = onnx.inliner.inline_local_functions(model)
        except Exception as error:
            raise ModelError(f"its functions cannot be inlined: {one_line(error)}") from None
    _check_support(model)
    _check_strides(model)
    return model
