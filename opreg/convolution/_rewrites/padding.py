"""Dilates and pads the image ahead of a kernel that does neither, or pads with zeros alone.

Where the image is the output, the kernel computes the padded one, which is then folded back.
"""

import math
from collections.abc import Iterator

import numpy as np

import opreg
from opreg import Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg.convolution._axes import dilated
from opreg.convolution._dtypes import is_narrow
from opreg.convolution._geometry import Geometry
from opreg.convolution._inference import Parts
from opreg.convolution._rewrites.adapter import Adapter
from opreg.convolution._rewrites.folding import fold
from opreg.convolution._roles import ROLES

# The elements gathered at once, so that they and their indices are small beside any workspace.
_GATHER_SIZE = 1 << 13

_Box = list[range]


def _padded_size(geometry: Geometry) -> tuple[int, ...]:
    lengths = map(dilated, geometry.image, geometry.data_dilate)
    return tuple(length + sum(pad) for length, pad in zip(lengths, geometry.pad, strict=True))


def source_positions(positions: Array, length: int, mode: str) -> Array:
    """Map positions outside an axis to those whose values the pad mode puts there."""
    if mode == "replicate" or length == 1:
        return np.clip(positions, 0, length - 1)
    if mode == "circular":
        return positions % length
    period = 2 * (length - 1)
    mirrored: Array = np.minimum(positions % period, -positions % period)
    return mirrored


def _place_image(image: Array, padded: Array, geometry: Geometry) -> None:
    """Copy the image between the holes and the pads. Both are viewed channels-first."""
    source, target = [slice(None)] * 2, [slice(None)] * 2
    for size, length, step, (before, _) in zip(
        geometry.image, _padded_size(geometry), geometry.data_dilate, geometry.pad, strict=True
    ):
        first = max(0, -(before // step))
        count = max(0, min(size, -((before - length) // step)) - first)
        start = before + first * step
        source.append(slice(first, first + count))
        target.append(slice(start, start + count * step, step))
    padded[tuple(target)] = image[tuple(source)]


def _borders(shape: tuple[int, ...], geometry: Geometry) -> Iterator[_Box]:
    """Yield boxes that cover the padding of a channels-first image once."""
    box = list(map(range, shape))
    lengths = map(dilated, geometry.image, geometry.data_dilate)
    for axis, (length, (before, _)) in enumerate(zip(lengths, geometry.pad, strict=True), 2):
        whole, start, stop = box[axis], max(before, 0), max(before + length, 0)
        for side in (whole[:start], whole[stop:]):
            yield [*box[:axis], side, *box[axis + 1 :]]
        box[axis] = whole[start:stop]


def _gather(image: Array, padded: Array, box: _Box, geometry: Geometry, mode: str) -> None:
    """Fill one box of the padding as the mode says, in halves while it is large."""
    if math.prod(map(len, box)) > _GATHER_SIZE:
        axis = max(range(len(box)), key=lambda axis: len(box[axis]))
        middle = len(box[axis]) // 2
        for half in (box[axis][:middle], box[axis][middle:]):
            _gather(image, padded, [*box[:axis], half, *box[axis + 1 :]], geometry, mode)
        return
    if not all(box):
        return
    slices = tuple(slice(part.start, part.stop) for part in box)
    indices, holes = [], []
    for part, size, step, (before, _) in zip(
        box[2:], geometry.image, geometry.data_dilate, geometry.pad, strict=True
    ):
        positions = np.arange(part.start, part.stop) - before
        index, offset = np.divmod(source_positions(positions, dilated(size, step), mode), step)
        indices.append(index)
        holes.append(offset > 0)
    target, planes = padded[slices], (slice(None),) * 2
    target[...] = image[slices[:2]][planes + np.ix_(*indices)]
    for axis, is_hole in enumerate(holes, 2):
        target.swapaxes(0, axis)[is_hole] = 0


def _image_inputs(problem: Problem) -> list[str]:
    return [name for name, role in ROLES[problem.operator].inputs.items() if role == "image"]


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
        _place_image(source, target, geometry)
        if mode != "zeros":
            for box in _borders(target.shape, geometry):
                _gather(source, target, box, geometry, mode)
        return padded


def is_mostly_unread(geometry: Geometry) -> bool:
    """Spot a huge stride or dilation over a huge pad, where no memory could hold the copy."""
    read = math.prod(geometry.result) * math.prod(geometry.kernel) + math.prod(geometry.image)
    return math.prod(_padded_size(geometry)) > max(64 * read, 2**22)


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
        return None  # folding sums, so widening comes first
    padded = Parts(geometry.batch, geometry.groups * geometry.channels, _padded_size(geometry))
    spec = TensorSpec(padded.shape(params.layout), problem.output.dtype)
    changes = {"pad": 0, "pad_mode": "zeros", "data_dilate": 1}
    if "data_shape" in params:
        changes["data_shape"] = spec.shape
    inputs = {**problem.inputs, **dict.fromkeys(_image_inputs(problem), spec)}
    return opreg.restate(problem, inputs=inputs, params=changes)


PAD_EXPLICITLY = Rewrite("pad explicitly", _restate, _PaddedImage)
# For kernels that pad with zeros themselves, and want help with the other modes alone.
PAD_BY_MODE = Rewrite("pad by mode", _restate_if_not_zeros, _PaddedImage)
