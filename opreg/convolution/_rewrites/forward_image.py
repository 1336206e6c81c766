"""States Deconvolution and the data's gradient as a forward convolution.

The input is spread out by the stride and padded, and the weight is flipped, with the channels and
the filters of each group exchanged. The weight gains no taps, so a NaN reaches no further.
"""

from typing import Any

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg._spatial.axes import dilated
from opreg._spatial.shapes import Parts
from opreg.convolution._geometry import Geometry
from opreg.convolution._rewrites.adapter import Adapter, activated
from opreg.convolution._rewrites.padded_copy import fill_padded


def _restate(problem: Problem) -> Problem | None:
    if problem.params.get("pad_mode", "zeros") != "zeros":
        return None  # padding explicitly comes first, and folds the borders back
    geometry = Geometry.of(problem)
    pad = []
    for axis, span in enumerate(geometry.span):
        before = span - 1 - geometry.pad[axis][0]
        length = dilated(max(geometry.image[axis], 1), geometry.data_dilate[axis]) + span - 1
        pad.append(
            (before, length - before - dilated(geometry.result[axis], geometry.stride[axis]))
        )
    names = dict(zip(problem.inputs, ("data", "weight", "bias"), strict=False))
    inputs = {names[name]: spec for name, spec in problem.inputs.items()}
    weight = Parts(geometry.groups * geometry.channels, geometry.filters, geometry.kernel)
    inputs["weight"] = TensorSpec(weight.shape(problem.params.layout), problem.output.dtype)
    return opreg.restate(
        problem,
        operator="Convolution",
        inputs=inputs,
        params={
            "num_filter": None,
            "stride": geometry.data_dilate,
            "data_dilate": geometry.stride,
            "pad": tuple(pad),
        },
        constants=[names[name] for name in problem.constants],
    )


class _FlippedWeight(Adapter):
    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = Geometry.of(outer)
        self.packing = (op.packing, self._geometry.groups)

    def convert(self, name: str, array: Array) -> Array:
        if name != "weight":
            return array
        geometry = self._geometry
        grouped = array.reshape(geometry.groups, geometry.filters, *array.shape[1:])
        channel_axis, first_tap_axis = (-1, 2) if geometry.channels_last else (2, 3)
        flipped = np.flip(grouped, tuple(range(first_tap_axis, first_tap_axis + geometry.rank)))
        return flipped.swapaxes(1, channel_axis).reshape(self.inner.inputs["weight"].shape)


class _Strided(_FlippedWeight):
    """Keeps non-finite weights from the kernel, which would multiply them by the stride's holes.

    Their products are added here. So each constant is packed together with what that takes.
    """

    def pack(self, name: str, array: Array) -> tuple[Any, Array | None]:
        array, kept = self._parted(name, array)
        return super().pack(name, array), kept

    def _parted(self, name: str, array: Array) -> tuple[Array, Array | None]:
        """Return what the kernel is given, and what is kept: of a weight, its non-finite part."""
        if name != "weight":
            return array, array
        is_finite = np.isfinite(array)
        if is_finite.all():
            return array, None
        return np.where(is_finite, array, 0), np.where(is_finite, 0, array)

    def compute(self, out: Array, *inputs: Any) -> None:
        pairs = [
            value if name in self.outer.constants else self._parted(name, value)
            for name, value in zip(self.outer.inputs, inputs, strict=True)
        ]
        given, (source, non_finite, *_) = zip(*pairs, strict=True)
        super().compute(out, *given)
        if non_finite is not None:
            with np.errstate(all="ignore"):
                self._add_products(*map(self.channels_first, (out, source, non_finite)))
                out[...] = activated(out, self.outer.params.get("activation"))

    def _add_products(self, out: Array, source: Array, weight: Array) -> None:
        geometry = self._geometry
        groups = (geometry.groups, geometry.filters)
        source = source.reshape(geometry.batch, *groups, *geometry.result)
        lengths = tuple(map(dilated, geometry.image, geometry.data_dilate))
        spans = tuple(map(dilated, geometry.result, geometry.stride))
        elements = [slice(None)] * 2 + [slice(None, None, step) for step in geometry.data_dilate]
        for tap in np.argwhere((weight != 0).any(axis=(0, 1))).tolist():
            matrix = weight[(slice(None),) * 2 + tuple(tap)].reshape(*groups, geometry.channels)
            products = np.einsum("ngf...,gfc->ngc...", source, matrix)
            pad = []
            for axis, index in enumerate(tap):
                start = index * geometry.dilate[axis] - geometry.pad[axis][0]
                pad.append((start, lengths[axis] - spans[axis] - start))
            spread = geometry._replace(
                image=geometry.result, data_dilate=geometry.stride, pad=tuple(pad)
            )
            placed = np.zeros((*out.shape[:2], *lengths), out.dtype)
            fill_padded(products.reshape(*out.shape[:2], *geometry.result), placed, spread, "zeros")
            out += placed[tuple(elements)]


def _wrap(outer: Problem, inner: Problem, op: Op) -> Op:
    return (_FlippedWeight if set(outer.params.stride) == {1} else _Strided)(outer, inner, op)


IMAGE_BY_FORWARD = Rewrite("state as a forward convolution", _restate, _wrap, target="Convolution")
