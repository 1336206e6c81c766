"""What convolutions and matrix products share: the residual and the activation that end them."""

from typing import Any

import onnx_ir as ir

from opreg.interop.onnx._lowering.elementwise.expressions import Chain, Term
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
            # The residual broadcasts, so this is an Add and an activation like any others.
            result = recorder.call(operator, inputs, **params).transpose(inverse(order))
            chain = Chain(recorder)
            total = chain("add", Term.of(result), Term.of(residual))
            if name := activation.pop("activation", None):
                total = chain(name, total, *activation.values())
            return chain.tensor(total).broadcast_to(total.shape)
        inputs = inputs | {"residual": residual.transpose(order)}
    return recorder.call(operator, inputs, **params, **activation).transpose(inverse(order))
