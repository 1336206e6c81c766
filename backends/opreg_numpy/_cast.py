"""Converts an array to another dtype."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import opreg


class Cast(opreg.Op):
    def __init__(self, problem: opreg.Problem) -> None:
        """There is nothing to plan: the output's dtype says all."""

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        with np.errstate(all="ignore"):
            out[...] = inputs[0]
