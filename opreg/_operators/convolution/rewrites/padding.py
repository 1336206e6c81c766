"""Dilates and pads the image ahead of a kernel that does neither, or pads with zeros alone.

Where the image is the output, as in the data's gradient, the kernel computes the padded image, and
`folding` adds its borders back. This is the one padded copy that `workspace` does not count.
"""

from typing import Any

import numpy as np

import opreg
from opreg import Problem, Rewrite, TensorSpec
from opreg._operators.common.layers.dtypes import is_narrow
from opreg._operators.common.windows.shapes import Parts
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg._operators.convolution.rewrites.folding import fold
from opreg._operators.convolution.rewrites.padded_copy import (
    fill_padded,
    is_mostly_unread,
    padded_size,
)
from opreg._operators.convolution.roles import ROLES
from opreg.extend import Array


def _image_inputs(problem: Problem) -> list[str]:
    roles = ROLES[problem.operator].inputs
    return [name for name in problem.inputs if roles.get(name) == "image"]


class _PaddedImage(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: opreg.Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = Geometry.of(outer)
        self._images = _image_inputs(outer)
        if set(self._images) & set(outer.constants):  # "same" pads by the size of the other input
            self.packing = (op.packing, self._geometry.pad)

    def inner_view(self, out: Array) -> Array | None:
        return None if ROLES[self.outer.operator].output == "image" else out

    def finish(self, result: Array, out: Array) -> None:
        padded, image = map(self.channels_first, (result, out))
        fold(padded, image, self._geometry, self.outer.params.pad_mode)

    def convert(self, name: str, array: Array) -> Array:
        if name not in self._images:
            return array
        geometry, mode = self._geometry, self.outer.params.pad_mode
        padded = np.zeros(self.inner.inputs[name].shape, array.dtype)
        source, target = map(self.channels_first, (array, padded))
        fill_padded(source, target, geometry, mode)
        return padded


def _restate_if_not_zeros(problem: Problem) -> Problem | None:
    return None if problem.params.pad_mode == "zeros" else _restate(problem)


def _restate(problem: Problem) -> Problem | None:
    geometry, params = Geometry.of(problem), problem.params
    is_plain = set(geometry.pad) == {(0, 0)} and set(geometry.data_dilate) == {1}
    if is_plain and params.pad_mode == "zeros":
        return None
    if params.pad_mode == "zeros" and is_mostly_unread(geometry):
        return None
    is_folded = params.pad_mode != "zeros" and ROLES[problem.operator].output == "image"
    if is_folded and is_narrow(problem):
        return None  # folding adds, which must be done in float32, so widening comes first
    padded = Parts(geometry.batch, geometry.groups * geometry.channels, padded_size(geometry))
    shape = padded.shape(params.layout)
    changes: dict[str, Any] = {"pad": 0, "pad_mode": "zeros", "data_dilate": 1}
    if "data_shape" in params:
        changes["data_shape"] = shape
    inputs = dict(problem.inputs)
    for name in _image_inputs(problem):
        inputs[name] = TensorSpec(shape, inputs[name].dtype)
    return opreg.restate(problem, inputs=inputs, params=changes)


PAD_EXPLICITLY = Rewrite("pad explicitly", _restate, _PaddedImage)
# For kernels that pad with zeros themselves, and want help with the other modes alone.
PAD_BY_MODE = Rewrite("pad by mode", _restate_if_not_zeros, _PaddedImage)
