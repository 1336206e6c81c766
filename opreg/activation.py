"""For the author of a kernel that applies an activation, such as ReLU.

One table defines each activation, for the declarations, the kernels, the gradients and the docs.
`ACTIVATIONS` has those that a layer's `activation` parameter takes. `ACT_TYPES` adds those that
only the operator `Activation` takes. A kernel that works on NumPy arrays needs only `activate`, or
`finish`, which first adds the bias and the residual:

    finish(out, problem.params, bias, residual)
"""

from opreg._operators.common.activation_table import ACT_TYPES, ACTIVATIONS, Activation
from opreg._operators.common.activations import activate, finish

__all__ = ["ACTIVATIONS", "ACT_TYPES", "Activation", "activate", "finish"]
__path__: list[str] = []  # stored pickles name modules below this one: see `_moved.py`
