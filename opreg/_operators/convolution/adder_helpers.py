"""Four operators that compute Adder's gradients, of any order.

With s = sign(data - weight) for each tap of each window, Adder's derivative is the sum of
s * (the change in the weight - the change in the data). The two tangent operators take one of those
changes to the output, and the two backward operators are their transposes, so the gradient of each
is another of the four. For complex inputs s is conjugated, and the output's part is real.
"""

from functools import partial

from opreg import Input, Operator
from opreg._operators.common.rewrites import WIDEN
from opreg._operators.common.windows.params import KERNEL, LAYOUT
from opreg._operators.convolution import params as p
from opreg._operators.convolution.chunking.plan import plan_chunks
from opreg._operators.convolution.facts import FACTS
from opreg._operators.convolution.gradients import adder_derivative_gradient
from opreg._operators.convolution.inference.backward import infer_derivative
from opreg._operators.convolution.rewrites.padding import PAD
from opreg._operators.convolution.rewrites.pieces import cast_in_pieces
from opreg._operators.convolution.roles import ROLES


def _declare(name: str, carries: str, given: str, result: str) -> Operator:
    roles = ROLES[name]
    operand = next(iter(roles.inputs))
    return Operator(
        name,
        f"""Carry {carries}.

        Examples
        --------
        >>> opreg.nd.{name}([[[{given}]]], data=[[[1.0, 4.0]]], weight=[[[2.0]]])
        array([[[{result}]]])
        """,
        [
            Input(operand, "What the operator is linear in."),
            Input("data", "Adder's data."),
            Input("weight", "Adder's weight."),
        ],
        [KERNEL, p.NUM_FILTER, *p.WINDOW, p.NUM_GROUP, LAYOUT, p.WORKSPACE],
        partial(infer_derivative, roles),
        adder_derivative_gradient,
        facts=FACTS,
        rewrites=[cast_in_pieces(WIDEN), *PAD],
        chunking=plan_chunks,
        helper=True,
    )


ADDER_HELPERS = (
    _declare("AdderBackwardData", "a gradient back to Adder's data", "3, 5", " 3., -5."),
    _declare("AdderBackwardWeight", "a gradient back to Adder's weight", "3, 5", "2."),
    _declare("AdderDataTangent", "a change in Adder's data to its output", "3, 5", " 3., -5."),
    _declare("AdderWeightTangent", "a change in Adder's weight to its output", "3", "-3.,  3."),
)
