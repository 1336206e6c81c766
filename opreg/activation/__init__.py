"""The activations, such as ReLU, and the operator `Activation` that applies one.

One table defines each activation, for the declarations, the kernels, the gradients and the docs.
`ACTIVATIONS` has those that a layer's `activation` parameter takes. `ACT_TYPES` adds those that
only the operator `Activation` takes. A kernel that works on NumPy arrays needs only `activate`:

    activate(out, problem.params)
"""

import opreg
from opreg.activation._apply import activate
from opreg.activation._operator import ACTIVATION_OPERATOR as _ACTIVATION_OPERATOR
from opreg.activation._special import SPECIAL_FUNCTION as _SPECIAL_FUNCTION
from opreg.activation._table import ACT_TYPES, ACTIVATIONS, Activation

__all__ = ["ACTIVATIONS", "ACT_TYPES", "Activation", "activate"]


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [_ACTIVATION_OPERATOR, _SPECIAL_FUNCTION]
