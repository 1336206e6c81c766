"""Turns a stored model into the onnx-ir graph that the passes and the engine work on."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import AttributeProto, numpy_helper
from onnx.defs import OpSchema

from opreg import UnknownOperatorError
from opreg.extend import brief, registry, suggestion
from opreg.interop.onnx._reading import StoredModel, flattened
from opreg.interop.onnx._reading.functions import OTHER_OPSET, own_opset
from opreg.interop.onnx._reading.graphs import DOMAIN, FOR_RUNTIME, FUSED, subgraphs
from opreg.interop.onnx._reading.inference import give_types, take_types, with_types
from opreg.interop.onnx._reading.optimised import OPTIMISED
from opreg.interop.onnx._reading.protos import (
    ModelError,
    graphs_in,
    label_of,
    name_of,
    nodes_in,
    opsets_of,
    root_cause,
    subgraphs_of,
)
from opreg.interop.onnx._reading.qoperators import QUANTIZED
from opreg.interop.onnx._reading.restating import RESTATES_KEY, restate_nodes
from opreg.interop.onnx._reading.shelf import Content
from opreg.interop.onnx._reading.signature import Signature
from opreg.interop.onnx._reading.twins import merge_twins
from opreg.interop.onnx._reading.types import disguise_maps
from opreg.interop.onnx._reading.weights import array_of

_CONSTANT_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


class _Form:
    """The inputs, outputs and attributes that a type of node has in one opset."""

    def __init__(self, schema: OpSchema) -> None:
        self._inputs = range(schema.min_input, schema.max_input + 1)
        self._outputs = range(schema.min_output, schema.max_output + 1)
        optional = OpSchema.FormalParameterOption.Optional
        self._is_optional = [each.option == optional for each in schema.inputs]
        attributes: Mapping[str, Any] = schema.attributes
        self._types = {name: int(each.type) for name, each in attributes.items()}
        self._required = {name for name, each in attributes.items() if each.required}

    def why_unfit(self, node: onnx.NodeProto) -> str | None:
        inputs = node.input[:]
        if len(inputs) not in self._inputs or len(node.output) not in self._outputs:
            return f"it cannot have {len(inputs)} inputs and {len(node.output)} outputs"
        for index, name in enumerate(inputs) if "" in inputs else ():
            if not (name or self._is_optional[min(index, len(self._is_optional) - 1)]):
                return f"its input {index} cannot be left out"
        given = {each.name: each.type for each in node.attribute[:]}
        for name, kind in given.items():
            if name not in self._types:
                return f"it has no attribute {brief(name)}; {suggestion(name, self._types)}"
            if kind != self._types[name]:
                return f"{name} takes {AttributeProto.AttributeType.Name(self._types[name])}"
        missing = self._required - given.keys()
        return f"it needs the attribute {min(missing)}" if missing else None


@functools.lru_cache(maxsize=1024)
def _form(domain: str, op_type: str, opset: int) -> _Form | None:
    if not onnx.defs.has(op_type, domain):
        return None
    # ONNX Runtime had some nodes, such as LayerNormalization, before the standard did.
    while not onnx.defs.has(op_type, opset, domain):
        opset += 1
    return _Form(onnx.defs.get_schema(op_type, opset, domain))


def _check(node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
    if node.domain == DOMAIN:
        try:
            registry().operator(node.op_type)
        except UnknownOperatorError as error:
            raise UnknownOperatorError(f"{label_of(node)}: {error}") from None
        return
    if node.domain in (FUSED, FOR_RUNTIME):
        raise ModelError(f"{label_of(node)} is unsupported: its domain is opreg's own")
    domain = "" if node.domain == OTHER_OPSET else node.domain
    opset = own_opset({each.key: each.value for each in node.metadata_props[:]}) or opsets[domain]
    version = min(max(opset, 1), 2**31 - 1)
    form = _form(domain, node.op_type, version)
    # Any other type of node is for ONNX Runtime to judge.
    if form and (reason := form.why_unfit(node)):
        if domain or onnx.defs.has(node.op_type, version):
            raise ModelError(f"{label_of(node)}: in opset {opset}, {reason}")
        node.domain = FOR_RUNTIME  # it may have had a form of its own, before the standard's


def _tidy(node: onnx.NodeProto) -> None:
    """Drop what means nothing: a hint of opset 1, private attributes, and blanks at the end."""
    for index in reversed(range(len(node.attribute))):
        name = str(node.attribute[index].name)
        if name == "consumed_inputs" or name.startswith("__"):
            del node.attribute[index]
    while node.op_type != "Split" and node.output[-1:] == [""]:
        node.output.pop()


def _constant_of(node: onnx.NodeProto) -> onnx.TensorProto:
    if len(node.attribute) != 1:
        raise ModelError(f"{label_of(node)} needs one value, got {len(node.attribute)}")
    (attribute,) = node.attribute
    if attribute.name == "value":
        tensor: onnx.TensorProto = attribute.t
        return tensor
    dtype = _CONSTANT_DTYPES[attribute.name.removesuffix("s")]
    return numpy_helper.from_array(np.array(onnx.helper.get_attribute_value(attribute), dtype))


def _settle_constants(graph: onnx.GraphProto, overridden: Collection[str]) -> None:
    """Make initializers of the Constant nodes, and leave no value both an input and a constant.

    onnx-ir has passes for both, but would first build each Constant node, at thrice the cost.
    """
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in overridden:
            del graph.initializer[index]
    constants = {each.name for each in graph.initializer}
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in constants:
            del graph.input[index]
    for index in reversed(range(len(graph.node))):
        if (node := graph.node[index]).op_type == "Constant" and not node.domain:
            graph.initializer.append(_constant_of(node))
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def _complete(graph: ir.Graph, proto: onnx.GraphProto, weights: Mapping[str, Content]) -> None:
    """Give each constant its array, and each node its own opset."""
    for tensor in proto.initializer:
        value, array = graph.initializers[tensor.name], array_of(tensor, weights)
        array.flags.writeable = False
        value.const_value = known = ir.Tensor(array)
        value.type, value.shape = ir.TensorType(known.dtype), known.shape
    for node, stated in zip(graph, proto.node[:], strict=True):
        node.version = own_opset(node.metadata_props) if stated.metadata_props else None
        if node.domain == OTHER_OPSET:
            node.domain = ""
        if node.inputs and node.inputs[-1] is None:
            node.meta["input_count"] = len(node.inputs)
        if stated.metadata_props and RESTATES_KEY in node.metadata_props:
            node.meta["origins"] = [(node.metadata_props[RESTATES_KEY], name_of(stated))]
        for each in stated.attribute[:]:
            if each.HasField("t") and each.t.data_location == each.t.EXTERNAL:
                node.attributes.add(ir.AttrTensor(each.name, ir.Tensor(array_of(each.t, weights))))
            elif each.name == "to" and each.s and node.op_type == "Cast":  # a name, in opset 1
                node.attributes.add(ir.AttrInt64("to", ir.DataType[each.s.decode()]))
        if bodies := subgraphs_of(stated):
            for pair in zip(subgraphs(node), bodies, strict=True):
                _complete(*pair, weights)


def load(
    stored: StoredModel, overridden: Collection[str] = (), shown: Sequence[str] = ()
) -> tuple[ir.Model, Signature]:
    """Return a new graph.

    Args:
        overridden: The initializers that are to be inputs.
        shown: The inner values that are to be outputs, after the model's own.
    """
    proto = flattened(stored)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown)
    inner = {name for node in proto.graph.node[:] for name in node.output[:] if name}
    opsets = opsets_of(proto)
    for graph in list(graphs_in(proto.graph)):
        merge_twins(graph)
    for node in nodes_in(proto.graph):
        _tidy(node)
        _check(node, opsets)
    proto.opset_import.add(domain=FOR_RUNTIME, version=1)
    declared = onnx.GraphProto(input=proto.graph.input, output=proto.graph.output)
    for depth, graph in enumerate(list(graphs_in(proto.graph))):
        _settle_constants(graph, () if depth else overridden)
    for graph in reversed(list(graphs_in(proto.graph))):
        restate_nodes(graph, {**QUANTIZED, **OPTIMISED}, opsets.get("", 0))
    proto = with_types(proto)
    try:
        signature = Signature(declared, proto.graph, inner)
        for graph in graphs_in(proto.graph):
            disguise_maps(graph)
        types = take_types(proto.graph)
        model = ir.serde.deserialize_model(proto)
        give_types(model.graph, types)
        _complete(model.graph, proto.graph, stored.weights)
        return model, signature
    except (ir.serde.SerdeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"it is damaged: {root_cause(error)}") from None
