"""The activations that an operator can apply to its result, such as ReLU.

`ACTIVATIONS` defines each one once, for the declarations, the kernels, the gradients and the docs.
A kernel that works on NumPy arrays needs only `activate`:

    activate(out, problem.params)
"""

from opreg.activation._apply import activate
from opreg.activation._table import ACTIVATIONS, Activation

__all__ = ["ACTIVATIONS", "Activation", "activate"]
