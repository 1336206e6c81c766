"""Finds the sizes that a graph computes for itself, by constant folding.

PyTorch, for example, exports a Pad whose amounts are computed by other nodes. ONNX's shape
inference follows such values through only a few operators. So this module evaluates each small
tensor that it can, and infers the later nodes again with those values. A size that depends on the
data stays unknown.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from opreg.interop.onnx._reading.protos import is_standard, subgraphs_of
from opreg.interop.onnx._specs import is_sized, spec_of, values_of

_MOST_ELEMENTS = 64
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class _Walk:
    """Visits the nodes in order, recording each tensor's type and, if it is small, its value."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = graph = model.graph
        self._opset = max(each.version for each in model.opset_import if is_standard(each))
        self._described = {value.name: value for value in values_of(graph)}
        self._computed: dict[str, onnx.TensorProto] = {}
        for tensor in graph.initializer:
            described = onnx.helper.make_tensor_value_info("", tensor.data_type, tensor.dims)
            self._described[tensor.name] = described
            if self._is_short(tensor.name):
                self._computed[tensor.name] = tensor

    def _is_sized(self, name: str) -> bool:
        return name in self._described and is_sized(spec_of(self._described[name]))

    def _is_short(self, name: str) -> bool:
        value = self._described.get(name)
        return (
            value is not None
            and is_sized(spec := spec_of(value))
            and math.prod(spec.shape) <= _MOST_ELEMENTS
        )

    def _infer(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self._opset),
            node,
            {name: self._described[name].type for name in inputs},
            {name: self._computed[name] for name in inputs if name in self._computed},
        )
        for name, kind in found.items():
            if name and not self._is_sized(name):
                if name not in self._described:
                    self._described[name] = self._graph.value_info.add(name=name)
                if is_sized(spec_of(onnx.ValueInfoProto(type=kind))):
                    self._described[name].type.CopyFrom(kind)

    def _compute(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        feeds: dict[str, Any]
        if node.op_type in ("Shape", "Size") and self._is_sized(inputs[0]):
            feeds = {inputs[0]: np.broadcast_to(False, spec_of(self._described[inputs[0]]).shape)}
        elif all(name in self._computed for name in inputs):
            feeds = {name: onnx.numpy_helper.to_array(self._computed[name]) for name in inputs}
        else:
            return
        graph = onnx.GraphProto(node=[node])
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, {"": self._opset}).run(list(node.output), feeds)
        for name, result in zip(node.output, results, strict=True):
            typed = np.asarray(result, spec_of(self._described[name]).dtype)
            self._computed[name] = onnx.numpy_helper.from_array(typed, name)

    def visit(self, node: onnx.NodeProto) -> None:
        inputs = [name for name in node.input if name]
        if not all(map(self._is_sized, node.output)):
            self._infer(node, inputs)
        if all(map(self._is_short, node.output)) and not node.op_type.startswith(_RANDOM):
            self._compute(node, inputs)


def fold_sizes(model: onnx.ModelProto) -> None:
    """Add the sizes found to the model's main graph."""
    nodes = [node for node in model.graph.node if is_standard(node) and not subgraphs_of(node)]
    if not nodes:
        return
    walk = _Walk(model)
    for node in nodes:
        # If ONNX fails on a node, its outputs stay unsized, and the caller reports that.
        with suppress(Exception):
            walk.visit(node)
