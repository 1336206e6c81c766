"""Runs a pooling of either layout on a kernel that takes only the other."""

import math
from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg._spatial.shapes import Parts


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
