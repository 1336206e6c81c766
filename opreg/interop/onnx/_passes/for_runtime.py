"""The passes for ONNX Runtime's share of a model.

One finds the dtypes of its nodes. The other leaves to it what opreg would run many times slower.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import onnx
import onnx_ir as ir

from opreg.interop.onnx._engine.host import Unsupported, runtime
from opreg.interop.onnx._passes.editing import each_node, node_pass
from opreg.interop.onnx._reading.graphs import DOMAIN, FOR_RUNTIME, constant, is_a, only_reader
from opreg.interop.onnx._reading.protos import CONTROL_TYPES
from opreg.interop.onnx._reading.types import is_typed

_PACKED = {"INT4", "UINT4", "INT2", "UINT2"}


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


def spread_types(model: ir.Model) -> None:
    """Give a dtype to the results of ONNX Runtime's own nodes, which ONNX's inference skips.

    With dtypes, later nodes can be fused, and one that nothing can run is refused at once.
    """
    nodes = [node for node, _ in each_node(model) if node.domain != DOMAIN]
    foreign = (node for node in nodes if not onnx.defs.has(node.op_type, node.domain))
    if all(is_typed(value) for node in foreign for value in node.outputs if value.name):
        return
    with suppress(Unsupported):  # without ONNX Runtime, the nodes are refused later, by name
        for node in nodes:
            if not (is_a(node, *CONTROL_TYPES) or all(map(is_typed, node.outputs))):
                _spread(node, node.version or model.opset_imports[node.domain])


@node_pass
def leave_low_bit_products(node: ir.Node, graph: ir.Graph) -> None:
    """ONNX Runtime multiplies by a weight of 4 bits as it is stored.

    Folded to float32, the weight would take eight times the memory, and a product with a few rows
    would take as many times as long.
    """
    weight = node.inputs[1] if is_a(node, "MatMul") else None
    maker = weight and weight.producer()
    if not (weight and maker and is_a(maker, "DequantizeLinear")):
        return
    stored = maker.inputs[0]
    if not (stored and stored.dtype and stored.dtype.name in _PACKED):
        return
    if only_reader(weight) is not node or any(v and constant(v) is None for v in maker.inputs):
        return
    node.prepend(maker)  # so that the two go together
    node.domain = maker.domain = FOR_RUNTIME
