"""Lets a kernel count on having gamma and beta, and lets it take only the last axis."""

from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.common.rewrites import Transposed
from opreg.extend import Array, Batch, Call

_NEUTRAL = {"gamma": 1, "beta": 0}


def _restate_filled(problem: Problem) -> Problem | None:
    absent = [name for name in _NEUTRAL if name not in problem.inputs]
    if not absent:
        return None
    length = int(problem.output.shape[problem.params.axis])  # which the filling fixes
    inputs = {**problem.inputs, **dict.fromkeys(absent, TensorSpec([length], problem.output.dtype))}
    return opreg.restate(problem, inputs=inputs, constants=[*problem.constants, *absent])


class _Filled(Op):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        spec, self._op = inner.inputs["gamma"], op
        self._filled = [
            None if name in outer.inputs else op.pack(name, np.full(spec.shape, value, spec.dtype))
            for name, value in _NEUTRAL.items()
        ]
        self.workspace, self.packing = op.workspace, op.packing
        self.nbytes = op.nbytes + len(_NEUTRAL) * spec.shape[0] * spec.dtype.itemsize

    def pack(self, name: str, array: Array) -> Any:
        return self._op.pack(name, array)

    def _arguments(self, out: Any, *inputs: Any) -> list[Any]:
        factors = [inputs[at] if each is None else each for at, each in enumerate(self._filled, 1)]
        return [out, inputs[0], *factors]

    def compute(self, out: Array, *inputs: Any) -> None:
        self._op.compute(*self._arguments(out, *inputs))

    def join(self, batch: Batch | None, call: Call) -> Batch | None:
        return self._op.join(batch, call._replace(arguments=self._arguments(*call.arguments)))


FILL = Rewrite("fill in gamma and beta", _restate_filled, _Filled, lossless=True, compulsory=True)


def _restate_last(problem: Problem) -> Problem | None:
    if problem.params.axis == -1:
        return None
    shape = list(problem.output.shape)
    shape.append(shape.pop(problem.params.axis))
    inputs = {**problem.inputs, "data": TensorSpec(shape, problem.output.dtype)}
    return opreg.restate(problem, inputs=inputs, params={"axis": -1})


class _AxisLast(Transposed):
    def move(self) -> tuple[int, int]:
        return self.outer.params.axis, -1


TRANSPOSE_LAYOUT = Rewrite("transpose the layout", _restate_last, _AxisLast)
