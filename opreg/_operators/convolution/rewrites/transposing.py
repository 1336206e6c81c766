"""Runs a call of either layout on a kernel that takes only the other."""

from typing import Any

import numpy as np

import opreg
from opreg import Problem, Rewrite, TensorSpec
from opreg._operators.common.windows.shapes import Parts
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg._operators.convolution.rewrites.piece_size import batched_elements
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg._operators.convolution.roles import role_of
from opreg.extend import Array


def _restate(problem: Problem) -> Problem:
    layout = problem.params.layout
    other = "channels_first" if layout == "channels_last" else "channels_last"

    def moved(spec: TensorSpec) -> TensorSpec:
        return TensorSpec(Parts.of(spec.shape, layout, None).shape(other), spec.dtype)

    inputs = {
        name: moved(spec) if role_of(problem, name) else spec
        for name, spec in problem.inputs.items()
    }
    params: dict[str, Any] = {"layout": other}
    if "data_shape" in problem.params:
        params["data_shape"] = moved(problem.output).shape
    return opreg.restate(problem, inputs=inputs, params=params)


class _Transposed(Adapter):
    def _in_inner_layout(self, array: Array) -> Array:
        is_last = self.outer.params.layout == "channels_last"
        return np.moveaxis(array, -1, 1) if is_last else np.moveaxis(array, 1, -1)

    def convert(self, name: str, array: Array) -> Array:
        return self._in_inner_layout(array) if role_of(self.outer, name) else array

    def finish(self, result: Array, out: Array) -> None:
        self._in_inner_layout(out)[...] = result


LAYOUT_TRANSPOSES = in_pieces_or_whole(
    Rewrite("transpose the layout", _restate, _Transposed), batched_elements
)
