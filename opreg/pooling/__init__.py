"""The operator `Pooling`, declared through the same hook as any plugin's operators.

A backend's author needs one name from here: `Geometry.of(problem)`.
"""

import opreg
from opreg.pooling._geometry import Geometry
from opreg.pooling._operators import OPERATORS as _OPERATORS

__all__ = ["Geometry"]


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return list(_OPERATORS)
