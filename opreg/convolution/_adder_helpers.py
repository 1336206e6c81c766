"""Four unlisted operators that compute Adder's gradients, of any order.

With s = sign(data - weight) for each tap of each window, Adder's derivative is the sum of
s * (the change in the weight - the change in the data). The two tangent operators take one of those
changes to the output, and the two backward operators are their transposes, so the gradient of each
is another of the four. For complex inputs s is conjugated, and the output's part is real.
"""

from functools import partial

from opreg import Input, Operator
from opreg._builtin.operator import BuiltinOperator
from opreg._spatial.params import KERNEL, LAYOUT
from opreg.convolution import _params as p
from opreg.convolution._chunking.plan import plan_chunks
from opreg.convolution._facts import FACTS
from opreg.convolution._gradients import adder_derivative_gradient
from opreg.convolution._inference.backward import infer_derivative
from opreg.convolution._rewrites import PAD_BY_MODE, PAD_EXPLICITLY, WIDEN
from opreg.convolution._roles import ROLES


def _declare(name: str, doc: str) -> Operator:
    roles = ROLES[name]
    operand = next(iter(roles.inputs))
    return BuiltinOperator(
        name,
        doc,
        [
            Input(operand, "What the operator is linear in."),
            Input("data", "Adder's data."),
            Input("weight", "Adder's weight."),
        ],
        [KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, LAYOUT, p.WORKSPACE],
        partial(infer_derivative, roles),
        adder_derivative_gradient,
        facts=FACTS,
        rewrites=[WIDEN, PAD_EXPLICITLY, PAD_BY_MODE],
        chunking=plan_chunks,
    )


ADDER_HELPERS = (
    _declare("_AdderBackwardData", "Carry the gradient of Adder's output back to its data."),
    _declare("_AdderBackwardWeight", "Carry the gradient of Adder's output back to its weight."),
    _declare("_AdderDataTangent", "Carry a change in Adder's data to its output."),
    _declare("_AdderWeightTangent", "Carry a change in Adder's weight to its output."),
)
