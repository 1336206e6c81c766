"""A node of the domain `opreg` calls the registered operator of its type."""

import onnx_ir as ir

from opreg import ParamError, _registry
from opreg._declare.operator import split_arguments
from opreg.interop.onnx._lowering.arguments import attributes_of
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._reading.graphs import DOMAIN


@lowers(domain=DOMAIN)
def _operator(recorder: Recorder, node: ir.Node, *inputs: Tensor | None) -> Tensor:
    if len(node.outputs) != 1:
        raise ParamError(f"an operator has one output, got {len(node.outputs)}")
    given, _ = split_arguments(_registry.current().operator(node.op_type), inputs, {})
    params = {
        name: value.numpy() if isinstance(value, ir.TensorProtocol) else value
        for name, value in attributes_of(node).items()
    }
    return recorder.call(node.op_type, given, **params)
