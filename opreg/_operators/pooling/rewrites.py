"""Runs a pooling on a kernel that takes only the other layout, or only wider floats."""

import math
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.common.casting import Caster
from opreg._operators.common.layers.dtypes import is_narrow
from opreg._operators.common.windows.shapes import Parts
from opreg.extend import Array


def _restate(problem: Problem) -> Problem:
    layout, data = problem.params.layout, problem.inputs["data"]
    other = "channels_first" if layout == "channels_last" else "channels_last"
    moved = TensorSpec(Parts.of(data.shape, layout, None).shape(other), data.dtype)
    return opreg.restate(problem, inputs={"data": moved}, params={"layout": other}, constants=())


class _Transposed(Op):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self._op, self._result = op, inner.output
        self._move = (-1, 1) if outer.params.layout == "channels_last" else (1, -1)
        elements = math.prod(inner.inputs["data"].shape) + math.prod(inner.output.shape)
        self.workspace = op.workspace + elements * inner.output.dtype.itemsize
        self.nbytes = op.nbytes

    def compute(self, out: Array, *inputs: Any) -> None:
        result = np.empty(self._result.shape, self._result.dtype)
        self._op.compute(result, np.ascontiguousarray(np.moveaxis(inputs[0], *self._move)))
        np.moveaxis(out, *self._move)[...] = result


TRANSPOSE_LAYOUT = Rewrite("transpose the layout", _restate, _Transposed)


def _restate_wide(problem: Problem) -> Problem | None:
    if not is_narrow(problem) or any(
        s.dtype != problem.output.dtype for s in problem.inputs.values()
    ):
        return None
    inputs = {name: TensorSpec(spec.shape, np.float32) for name, spec in problem.inputs.items()}
    return opreg.restate(problem, inputs=inputs, constants=())


class _Widened(Op):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        self._op, self._caster = op, Caster(outer)
        elements = sum(math.prod(spec.shape) for spec in (*inner.inputs.values(), inner.output))
        self.workspace = op.workspace + elements * inner.output.dtype.itemsize
        self.nbytes = op.nbytes

    def compute(self, out: Array, *inputs: Any) -> None:
        result = np.empty(out.shape, np.float32)
        self._op.compute(result, *map(self._caster.widened, inputs))
        self._caster.copy(out, result)


WIDEN = Rewrite("widen to float32", _restate_wide, _Widened, lossless=True)
