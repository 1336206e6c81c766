"""Lists a model's convolutions, and the other steps that a Session would run."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import onnx

from opreg import OpregError, TensorSpec
from opreg.extend import brief, current_settings, printable
from opreg.interop.onnx._engine.report import Row
from opreg.interop.onnx._layer import Layer, layer_of
from opreg.interop.onnx._lowering.windows import OPERATORS
from opreg.interop.onnx._preview import UNKNOWN, preview
from opreg.interop.onnx._reading import StoredModel, flattened, read_model
from opreg.interop.onnx._reading.protos import ModelError, is_convolution, is_standard, nodes_in
from opreg.interop.onnx._shapes import Shapes, with_shapes
from opreg.interop.onnx._specs import all_values, inputs_of, is_sized, scoped_nodes, spec_of

_CONVOLUTIONS = (*OPERATORS.values(), "QuantizedConvolution")


class Outline(NamedTuple):
    """A model's work, in order, with that of subgraphs and functions.

    Attributes:
        layers: Every convolution.
        refusal: Why a Session cannot run the model, if it cannot.
    """

    layers: list[Layer]
    other_steps: list[Row]
    refusal: str | None = None


def _sizes(model: onnx.ModelProto) -> dict[str, TensorSpec]:
    """Return the known sizes by name, but none for a name that two subgraphs size differently."""
    found: defaultdict[str, set[TensorSpec]] = defaultdict(set)
    for value in all_values(model):
        if is_sized(spec := spec_of(value)):
            found[value.name].add(spec)
    return {name: specs.pop() for name, specs in found.items() if len(specs) == 1}


def _matched(layers: list[Layer], rows: Iterable[Row]) -> Outline:
    """Give each convolution its step. Nodes of one name take theirs in order."""
    waiting: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
    for index, layer in enumerate(layers):
        waiting[layer.op_type, layer.name].append(index)
    others = []
    for row in rows:
        queue = next(filter(None, map(waiting.get, row.nodes)), None)
        if queue and row.problem is None:
            queue.popleft()
        elif queue and row.problem and row.problem.operator in _CONVOLUTIONS:
            index = queue.popleft()
            layers[index] = layers[index]._replace(unsized=None, step=row)
        else:
            others.append(row)
    return Outline(layers, others)


def _require_input_sizes(model: onnx.ModelProto) -> None:
    for value in inputs_of(model):
        if not is_sized(spec := spec_of(value)):
            raise ModelError(
                f"the input {brief(value.name)} is {spec}: "
                f"give its size with --shape {value.name!s}=SHAPE"
            )


def _outline(stored: StoredModel, shapes: Shapes, is_for_ops: bool) -> Outline:
    model = with_shapes(flattened(stored), shapes)
    nodes = scoped_nodes(model.graph)
    layers = [layer_of(node, scope) for _, node, scope in nodes if is_convolution(node)]
    if not layers and is_for_ops:
        raise ModelError(f"it has no node that OPS runs: {', '.join(OPERATORS)}")
    if not layers or any(layer.unsized for layer in layers):
        _require_input_sizes(model)
    if is_for_ops:
        return Outline(layers, [])
    try:
        rows = preview(stored, _sizes(model), current_settings())
    except OpregError as error:
        standard = filter(is_standard, nodes_in(model.graph))
        if not (layers and all(onnx.defs.has(node.op_type) for node in standard)):
            raise
        return Outline(layers, [], str(error))
    unknown = "its steps depend on the data, or on an unknown size"
    return _matched(
        layers, (replace(row, note=unknown) if row.kernel == UNKNOWN else row for row in rows)
    )


def read_outline(path: str, shapes: Shapes, is_for_ops: bool) -> Outline:
    try:
        return _outline(read_model(path), shapes, is_for_ops)
    except OpregError as error:
        raise ModelError(printable(f"{path}: {error}")) from None
