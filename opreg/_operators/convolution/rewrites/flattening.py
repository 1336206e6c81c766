"""Views a weight (groups, filters, channels, *kernel) in the flat form that kernels take."""

from functools import partial

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg.extend import Array


class _FlatWeight(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self.casts_inputs = op.casts_inputs

    def inner_view(self, out: Array) -> Array:
        return out

    def converted(self, name: str, array: Array) -> Array:
        # The inputs are contiguous and of the right dtype already, and so is a reshaped view.
        return array.reshape(self.inner.inputs[name].shape) if name == "weight" else array


def _restate(problem: Problem, operator: str | None = None) -> Problem | None:
    weight = problem.inputs["weight"]
    if len(weight.shape) == len(problem.output.shape):
        return None
    groups, filters, *rest = weight.shape
    flat = TensorSpec((groups * filters, *rest), weight.dtype)
    return opreg.restate(problem, operator=operator, inputs={**problem.inputs, "weight": flat})


_NAME = "flatten the weight's groups"
FLATTEN_GROUPS = Rewrite(_NAME, _restate, _FlatWeight, lossless=True, compulsory=True)
AS_CONVOLUTION = Rewrite(
    _NAME,
    partial(_restate, operator="Convolution"),
    _FlatWeight,
    lossless=True,
    target="Convolution",
)
