"""The conformance kit's calls of `Reduce`."""

import math

from opreg import Problem
from opreg._operators.common.axes.cases import AXES, DTYPES, AxisGuide
from opreg._operators.reduce.reference import REDUCTIONS
from opreg.cases import Expectations, Knob

_OUTPUTS = 400  # the reference takes a step for each
_MOST_FACTORS = 33  # a longer product would overflow


def _terms(problem: Problem) -> int:
    return int(math.prod(problem.inputs["data"].shape[axis] for axis in problem.params.axis))


class ReduceGuide(AxisGuide):
    def __init__(self) -> None:
        knobs = {"dtype": Knob((*DTYPES, "int64")), "axis": Knob((None, *AXES.values))}
        super().__init__(knobs | {"kind": Knob(tuple(REDUCTIONS)), "keepdims": Knob((False, True))})

    def cost(self, problem: Problem) -> float:
        if problem.params.kind == "prod" and _terms(problem) > _MOST_FACTORS:
            return math.inf
        return super().cost(problem) + math.prod(problem.output.shape) / _OUTPUTS

    def expectations(self, problem: Problem) -> Expectations:
        is_exact = problem.params.kind not in ("mean", "prod", "norm")
        return super().expectations(problem)._replace(terms=_terms(problem), is_exact=is_exact)
