"""The conformance kit's calls of `Cast`."""

import math

from opreg import Problem
from opreg._operators.activation.cases import ShapeGuide
from opreg._operators.dtypes import FLOATS
from opreg.cases import Expectations, Knob


class CastGuide(ShapeGuide):
    def __init__(self) -> None:
        sources = Knob(("float32", "float64", "float16", "bool", "int64", "uint8"))
        super().__init__({"dtype": sources, "to": Knob((*FLOATS, "bool", "int32"))})

    def expectations(self, problem: Problem) -> Expectations:
        odd_value = math.nan if problem.inputs["data"].dtype.name in FLOATS else 0
        return Expectations(is_exact=True, non_finite=[("data", odd_value)])
