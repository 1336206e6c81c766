"""Conv and ConvTranspose, with whatever the passes have fused into them."""

import onnx_ir as ir

from opreg import DTypeError
from opreg.extend import dtype_name
from opreg.interop.onnx._lowering.arguments import attributes_of
from opreg.interop.onnx._lowering.layer import call_layer
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Tensor
from opreg.interop.onnx._lowering.windows import convolution_params, transposed_params
from opreg.interop.onnx._reading.graphs import FUSED

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_FORMS = {
    "Conv": ("Convolution", convolution_params),
    "ConvTranspose": ("Deconvolution", transposed_params),
}


@lowers(*_FORMS)
@lowers(*_FORMS, domain=FUSED)
def _convolution(
    recorder: Recorder,
    node: ir.Node,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    if not all(dtype_name(each.dtype) in _FLOATS for each in (data, weight)):
        raise DTypeError(f"takes {', '.join(_FLOATS)}, got {data.dtype} and {weight.dtype}")
    operator, translate = _FORMS[node.op_type]
    params = translate(attributes_of(node), data.shape, weight.shape)
    order = tuple(range(data.ndim))
    if node.meta.get("channels_last") or data.lies_channels_last:
        order, params = (0, *order[2:], 1), params | {"layout": "channels_last"}
    inputs = {"data": data.transpose(order), "weight": weight.transpose(order), "bias": bias}
    return call_layer(recorder, operator, inputs, params, order, residual)
