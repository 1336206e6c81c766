"""Crops or extends a Deconvolution's output after a kernel that takes neither `pad` nor `adj`."""

from typing import Any

import numpy as np

import opreg
from opreg import Problem, Rewrite
from opreg._problem import Array
from opreg.convolution._geometry import Geometry
from opreg.convolution._rewrites.adapter import Copying, activated
from opreg.convolution._rewrites.padded_copy import fill_padded, is_mostly_unread


def _restate(problem: Problem) -> Problem | None:
    if is_mostly_unread(Geometry.of(problem)):
        return None
    return opreg.restate(problem, params={"pad": 0, "adj": 0})


class _Cropped(Copying):
    """Keeps the plain bias beside the packed one, since it fills what no window reaches."""

    def pack(self, name: str, array: Array) -> Any:
        packed = super().pack(name, array)
        return (packed, array) if name == "bias" else packed

    def compute(self, out: Array, *inputs: Any) -> None:
        data, weight, *bias = inputs
        fill = bias[0] if bias else 0
        if "bias" in self.outer.constants:
            bias[0], fill = bias[0]
        np.moveaxis(self.channels_first(out), 1, -1)[...] = activated(
            fill, self.outer.params.activation
        )
        super().compute(out, data, weight, *bias)

    def finish(self, result: Array, out: Array) -> None:
        geometry, whole = Geometry.of(self.outer), self.channels_first(result)
        crop = tuple((-before, -after) for before, after in geometry.pad)
        cropped = geometry._replace(image=whole.shape[2:], pad=crop)
        fill_padded(whole, self.channels_first(out), cropped, "zeros")


CROP_EXPLICITLY = Rewrite("crop explicitly", _restate, _Cropped)
