"""What convolutions and matrix products share: the residual and the activation that end them."""

from typing import Any

import onnx_ir as ir

from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.tensor import Sizes, Tensor, inverse


def activation_params(node: ir.Node) -> dict[str, Any]:
    """Return `activation` and `slope`, as far as a pass has fused them into a node."""
    return dict(node.meta.get("activation", {}))


def call_layer(
    recorder: Recorder,
    operator: str,
    inputs: dict[str, Tensor | None],
    params: dict[str, Any],
    order: Sizes,
    residual: Tensor | None,
) -> Tensor:
    """Record a layer whose result, transposed by `order`, is what the operator returns."""
    activation = activation_params(recorder.node)
    if residual is not None:
        made = recorder.problem(operator, inputs, **params).output.shape
        if residual.ndim != len(order) or residual.transpose(order).shape != made:
            result = recorder.call(operator, inputs, **params).transpose(inverse(order))
            return _finish_apart(recorder, result, residual, activation)
        inputs = inputs | {"residual": residual.transpose(order)}
    return recorder.call(operator, inputs, **params, **activation).transpose(inverse(order))


def _finish_apart(
    recorder: Recorder, result: Tensor, residual: Tensor, activation: dict[str, Any]
) -> Tensor:
    """Add a residual that turns out to broadcast, which the operators' own cannot."""
    rank = max(result.ndim, residual.ndim)
    x0, x1 = (recorder.reshape(t, (1,) * (rank - t.ndim) + t.shape) for t in (result, residual))
    inputs = {"x0": x0.transpose(x0.order), "x1": x1.transpose(x0.order)}
    total = recorder.call("Elementwise", inputs, program="v0 = add(x0, x1)")
    if act_type := activation.pop("activation", None):
        operator = "Activation"
        total = recorder.call(operator, {"data": total}, act_type=act_type, **activation)
    return total.transpose(inverse(x0.order))
