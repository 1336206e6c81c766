"""The conformance kit's calls of the normalisations and of `Reduce`."""

import math
from typing import Any

from opreg import Problem
from opreg._operators.along_axes.inference import REDUCTIONS
from opreg._operators.common.cases import DTYPES, AxisGuide
from opreg.cases import Expectations, Knob, Knobs, Shapes, per_axis

_ONE_AXIS = Knob((-1, -1, -1, 0, 1, -2))
_AXES = Knob((-1, -1, 0, 1, -2, (1, 2), (-2, -1), (0, 2), (1, 3), (0, 2, 3)))
_FACTORS = dict.fromkeys(("gamma", "beta"), Knob((False, True, True)))
_EPS = Knob((1e-5, 0.5))
_OUTPUTS = 400  # the reference takes a step for each
_MOST_FACTORS = 33  # a longer product would overflow


class SoftmaxGuide(AxisGuide):
    knobs = AxisGuide.knobs | {"axis": _ONE_AXIS, "log": Knob((False, True))}


class LayerNormGuide(AxisGuide):
    knobs = AxisGuide.knobs | {"axis": _ONE_AXIS, "eps": _EPS, **_FACTORS}

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        shape = per_axis(knobs["size"], knobs["ndim"])
        factor = (shape[knobs["axis"] % len(shape)],)
        return {"data": shape} | {name: factor for name in _FACTORS if knobs[name]}, params


class NormalizeGuide(AxisGuide):
    knobs = AxisGuide.knobs | {
        "axis": _AXES,
        "eps": _EPS,
        "center": Knob((True, False)),
        "varies": Knob((0, 1), is_per_axis=True),  # whether gamma and beta do
        **_FACTORS,
    }

    def call(self, knobs: Knobs, params: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        shape, varies = (per_axis(knobs[name], knobs["ndim"]) for name in ("size", "varies"))
        factor = tuple(size if on else 1 for size, on in zip(shape, varies, strict=True))
        return {"data": shape} | {name: factor for name in _FACTORS if knobs[name]}, params


def _terms(problem: Problem) -> int:
    return int(math.prod(problem.inputs["data"].shape[axis] for axis in problem.params.axis))


class ReduceGuide(AxisGuide):
    knobs = AxisGuide.knobs | {
        "dtype": Knob((*DTYPES, "int64")),
        "axis": Knob((None, *_AXES.values)),
        "kind": Knob(REDUCTIONS),
        "keepdims": Knob((False, True)),
    }

    def cost(self, problem: Problem) -> float:
        if problem.params.kind == "prod" and _terms(problem) > _MOST_FACTORS:
            return math.inf
        return super().cost(problem) + math.prod(problem.output.shape) / _OUTPUTS

    def expectations(self, problem: Problem) -> Expectations:
        is_exact = problem.params.kind not in ("mean", "prod", "norm")
        return super().expectations(problem)._replace(terms=_terms(problem), is_exact=is_exact)
