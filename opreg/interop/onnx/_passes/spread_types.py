"""Gives a dtype to the results of ONNX Runtime's own nodes, and to what follows from them.

ONNX's inference does not know those nodes. With dtypes, later nodes can be fused, and one that
nothing can run is refused at once.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import onnx
import onnx_ir as ir

from opreg.interop.onnx._engine.host import Unsupported, runtime
from opreg.interop.onnx._reading.graphs import DOMAIN, all_graphs, is_a
from opreg.interop.onnx._reading.protos import CONTROL_TYPES
from opreg.interop.onnx._reading.types import is_typed


def _paired(values: Sequence[ir.Value | None], forms: list[Any]) -> Iterator[tuple[ir.Value, Any]]:
    """Yield each value with its place in a schema, where that says anything of its type."""
    padded = itertools.chain(forms, itertools.cycle(forms[-1:]))
    return ((v, form) for v, form in zip(values, padded, strict=False) if v and form.isHomogeneous)


def _spread(node: ir.Node, opset: int) -> None:
    known = runtime.schemas().get((node.domain, node.op_type), ())
    if schema := next((each for each in known if each.since_version <= opset), None):
        given = _paired(node.inputs, schema.inputs)
        bound = {form.typeStr: value.type for value, form in given if is_typed(value)}
        for value, form in _paired(node.outputs, schema.outputs):
            only = runtime.dtype_named(*form.types) if len(form.types) == 1 else None
            if not is_typed(value):
                value.type = bound.get(form.typeStr) or (ir.TensorType(only) if only else None)


class SpreadTypes(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        nodes = [node for graph in all_graphs(model) for node in graph if node.domain != DOMAIN]
        if all(onnx.defs.has(node.op_type, node.domain) for node in nodes):
            return ir.passes.PassResult(model, False)
        with suppress(Unsupported):  # without ONNX Runtime, the nodes are refused later, by name
            for node in nodes:
                if not (is_a(node, *CONTROL_TYPES) or all(map(is_typed, node.outputs))):
                    _spread(node, node.version or model.opset_imports[node.domain])
        return ir.passes.PassResult(model, True)
