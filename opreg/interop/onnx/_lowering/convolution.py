"""Conv and ConvTranspose, with whatever the passes have fused into them."""

import onnx_ir as ir

from opreg import TensorSpec
from opreg.interop.onnx._lowering.arguments import attributes_of
from opreg.interop.onnx._lowering.layer import call_layer
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._lowering.windows import call_of
from opreg.interop.onnx._reading.graphs import FUSED


@lowers("Conv", "ConvTranspose")
@lowers("Conv", "ConvTranspose", domain=FUSED)
def _convolution(
    recorder: Recorder,
    node: ir.Node,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    specs = (TensorSpec(each.shape, each.dtype) for each in (data, weight))
    operator, params, _, _ = call_of(node.op_type, attributes_of(node), *specs)
    order = tuple(range(data.ndim))
    if node.meta.get("channels_last") or data.lies_channels_last:
        order, params = (0, *order[2:], 1), params | {"layout": "channels_last"}
    inputs = {"data": data.transpose(order), "weight": weight.transpose(order), "bias": bias}
    return call_layer(recorder, operator, inputs, params, order, residual)
