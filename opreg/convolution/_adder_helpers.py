"""The hidden operators in which Adder's gradient is stated.

With s = sign(data - weight) for each tap of each window, Adder's derivative is the sum of
s * (the change in the weight - the change in the data). The two tangent operators take one of those
changes to the output, and the two backward operators are their transposes, so the gradient of each
is another of the four. For complex inputs s is conjugated, and the output's part is real.
"""

from functools import partial

from opreg import Input, Operator
from opreg.convolution import _params as p
from opreg.convolution._facts import FACTS
from opreg.convolution._gradient_inference import infer_derivative
from opreg.convolution._gradients import adder_derivative_gradient
from opreg.convolution._rewrites import PAD_BY_MODE, PAD_EXPLICITLY, WIDEN_BY_BATCH
from opreg.convolution._roles import ROLES


def _declare(name: str, doc: str) -> Operator:
    roles = ROLES[name]
    operand = next(iter(roles.inputs))
    return Operator(
        name,
        doc,
        [
            Input(operand, "What the operator is linear in."),
            Input("data", "Adder's data."),
            Input("weight", "Adder's weight."),
        ],
        [p.KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, p.LAYOUT, p.WORKSPACE],
        partial(infer_derivative, roles),
        adder_derivative_gradient,
        facts=FACTS,
        rewrites=[WIDEN_BY_BATCH, PAD_EXPLICITLY, PAD_BY_MODE],
    )


ADDER_HELPERS = (
    _declare("_AdderBackwardData", "Carry the gradient of Adder's output back to its data."),
    _declare("_AdderBackwardWeight", "Carry the gradient of Adder's output back to its weight."),
    _declare("_AdderDataTangent", "Carry a change in Adder's data to its output."),
    _declare("_AdderWeightTangent", "Carry a change in Adder's weight to its output."),
)
