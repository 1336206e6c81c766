"""A node of the domain `opreg` calls the registered operator of its type."""

from collections.abc import Sequence

import onnx_ir as ir

from opreg import ParamError
from opreg.extend import registry
from opreg.interop.onnx._lowering.arguments import attributes_of
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._reading.graphs import DOMAIN


@lowers(domain=DOMAIN)
def _operator(recorder: Recorder, node: ir.Node, *inputs: Tensor | None) -> Sequence[Tensor]:
    names = [each.name for each in registry().operator(node.op_type).inputs]
    if len(inputs) > len(names):
        raise ParamError(f"{node.op_type} takes {len(names)} inputs, but it has {len(inputs)}")
    params = {
        name: value.numpy() if isinstance(value, ir.TensorProtocol) else value
        for name, value in attributes_of(node).items()
    }
    recorder.call(node.op_type, dict(zip(names, inputs, strict=False)), **params)
    outputs = recorder.steps[-1].outputs
    if len(node.outputs) > len(outputs):
        raise ParamError(
            f"{node.op_type} gives {len(outputs)}, but it has {len(node.outputs)} outputs"
        )
    return outputs[: len(node.outputs)]
