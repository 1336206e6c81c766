"""Makes a model's outline: a model with the same inputs and no nodes.

ONNX Runtime opens one in a few milliseconds. So it can be asked what it would make of some options
or feeds, without loading the weights.
"""

from collections.abc import Iterable

import onnx

_FILLER = "opreg/outline"


def outline(inputs: Iterable[onnx.ValueInfoProto], constants: Iterable[str] = ()) -> bytes:
    """Return a model whose outputs are an empty filler, its inputs, and empty constants."""
    model = onnx.ModelProto(ir_version=10, opset_import=[onnx.helper.make_opsetid("", 21)])
    graph = model.graph
    graph.input.extend(inputs)
    for name in (_FILLER, *constants):
        graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=[0])
        graph.output.add(name=name)
    graph.output.extend(graph.input)
    return bytes(model.SerializeToString())


def required_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    constants = {each.name for each in graph.initializer}
    return [each for each in graph.input if each.name not in constants]


def and_filler(names: Iterable[str]) -> list[str]:
    """Return outputs to ask an outline for. No names at all would mean all of them."""
    return [*names, _FILLER]
