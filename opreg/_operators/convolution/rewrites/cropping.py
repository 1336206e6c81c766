"""Crops or extends a Deconvolution's output after a kernel that takes neither `pad` nor `adj`."""

import math

import opreg
from opreg import Problem, Rewrite
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg._operators.convolution.rewrites.padded_copy import (
    fill_padded,
    is_mostly_unread,
    padded_size,
)
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg.extend import Array


def _restate(problem: Problem) -> Problem | None:
    if "residual" in problem.inputs:
        return None  # it has the cropped shape, so it is added after this rewrite
    if is_mostly_unread(Geometry.of(problem)):
        return None
    return opreg.restate(problem, params={"pad": 0, "adj": 0})


def _copied(problem: Problem, geometry: Geometry) -> int:
    """Count the output before it is cropped."""
    return geometry.batch * geometry.groups * geometry.channels * math.prod(padded_size(geometry))


class _Cropped(Adapter):
    prefills = True

    def finish(self, result: Array, out: Array) -> None:
        geometry, whole = Geometry.of(self.outer), self.channels_first(result)
        crop = tuple((-before, -after) for before, after in geometry.pad)
        cropped = geometry._replace(image=whole.shape[2:], pad=crop)
        fill_padded(whole, self.channels_first(out), cropped, "zeros")


CROPS = in_pieces_or_whole(Rewrite("crop explicitly", _restate, _Cropped), _copied)
