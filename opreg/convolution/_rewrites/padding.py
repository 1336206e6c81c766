"""Dilates and pads the image ahead of a kernel that does neither, or pads with zeros alone."""

import numpy as np

import opreg
from opreg import Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg.convolution._axes import dilated
from opreg.convolution._geometry import Geometry
from opreg.convolution._inference import Parts
from opreg.convolution._rewrites.adapter import Adapter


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
    return np.minimum(positions % period, -positions % period)


def _place_image(image: Array, padded: Array, geometry: Geometry) -> None:
    """Copy the image between the holes and the pads. The spatial axes come last in both."""
    source, target = [], []
    for size, length, step, (before, _) in zip(
        geometry.image, _padded_size(geometry), geometry.data_dilate, geometry.pad, strict=True
    ):
        first = max(0, -(before // step))
        count = max(0, min(size, -((before - length) // step)) - first)
        start = before + first * step
        source.append(slice(first, first + count))
        target.append(slice(start, start + count * step, step))
    padded[(..., *target)] = image[(..., *source)]


def _gather_axis(image: Array, axis: int, geometry: Geometry, mode: str) -> Array:
    """Dilate and pad one spatial axis of an image in its own layout."""
    step, before = geometry.data_dilate[axis], geometry.pad[axis][0]
    positions = np.arange(_padded_size(geometry)[axis]) - before
    sources = source_positions(positions, dilated(geometry.image[axis], step), mode)
    axis += 1 if geometry.channels_last else 2
    padded = image.take(sources // step, axis)
    np.moveaxis(padded, axis, 0)[sources % step > 0] = 0
    return padded


class _PaddedImage(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: opreg.Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = Geometry.of(outer)
        if "data" in outer.constants:  # "same" pads by the size of the other input
            self.packing = (op.packing, self._geometry.pad)

    def convert(self, name: str, array: Array) -> Array:
        if name != "data":
            return array
        geometry, mode = self._geometry, self.outer.params.pad_mode
        if mode != "zeros":
            for axis in range(geometry.rank):
                array = _gather_axis(array, axis, geometry, mode)
            return array
        padded = np.zeros(self.inner.inputs[name].shape, array.dtype)
        channel_axis = -1 if geometry.channels_last else 1
        _place_image(*(np.moveaxis(each, channel_axis, 1) for each in (array, padded)), geometry)
        return padded


def _restate(problem: Problem) -> Problem | None:
    geometry, params = Geometry.of(problem), problem.params
    is_plain = set(geometry.pad) == {(0, 0)} and set(geometry.data_dilate) == {1}
    if is_plain and params.pad_mode == "zeros":
        return None
    padded = Parts(geometry.batch, geometry.groups * geometry.channels, _padded_size(geometry))
    return opreg.restate(
        problem,
        inputs={
            **problem.inputs,
            "data": TensorSpec(padded.shape(params.layout), problem.output.dtype),
        },
        params={"pad": 0, "pad_mode": "zeros", "data_dilate": 1},
    )


PAD_EXPLICITLY = Rewrite("pad explicitly", _restate, _PaddedImage)
