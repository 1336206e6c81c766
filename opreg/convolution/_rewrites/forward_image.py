"""States Deconvolution and the data's gradient as a forward convolution.

The input is dilated by the stride and padded: at stride 2, [a, b] becomes [a, 0, b], where the 0
is called a hole. The weight is flipped, and the channels and the filters of each group change
places. The weight gains no taps, so a NaN spoils no more outputs than it should.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._problem import Array
from opreg._spatial.axes import dilated
from opreg._spatial.shapes import Parts
from opreg.activation import activate
from opreg.convolution._geometry import Geometry
from opreg.convolution._rewrites.adapter import Adapter
from opreg.convolution._rewrites.padded_copy import fill_padded
from opreg.convolution._rewrites.pieces import in_pieces_or_whole

FORWARD_NAME = "state as a forward convolution"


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
    renamed = _FlippedWeight.renamed
    inputs = {renamed.get(name, name): spec for name, spec in problem.inputs.items()}
    weight = Parts(geometry.groups * geometry.channels, geometry.filters, geometry.kernel)
    inputs["weight"] = TensorSpec(weight.shape(problem.params.layout), inputs["weight"].dtype)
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
        constants=[renamed.get(name, name) for name in problem.constants],
    )


def _copied(problem: Problem, geometry: Geometry) -> int:
    """Count the padded input that the kernel may need, or what `_Strided` holds if that is more."""
    lengths = list(map(dilated, geometry.image, geometry.data_dilate))
    padded = math.prod(
        length + span - 1 for length, span in zip(lengths, geometry.span, strict=True)
    )
    added = (
        0 if set(geometry.stride) == {1} else 3 * math.prod(lengths) + math.prod(geometry.result)
    )
    per_group = max(geometry.filters * padded, geometry.channels * added)
    return geometry.batch * geometry.groups * per_group


class _FlippedWeight(Adapter):
    renamed: ClassVar[Mapping[str, str]] = {"grad": "data"}

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = Geometry.of(outer)
        self.packing = (op.packing, self._geometry.groups)

    def inner_view(self, out: Array) -> Array:
        return out

    def convert(self, name: str, array: Array) -> Array:
        if name != "weight":
            return array
        geometry = self._geometry
        grouped = array.reshape(geometry.groups, geometry.filters, *array.shape[1:])
        channel_axis, first_tap_axis = (-1, 2) if geometry.channels_last else (2, 3)
        flipped = np.flip(grouped, tuple(range(first_tap_axis, first_tap_axis + geometry.rank)))
        return flipped.swapaxes(1, channel_axis).reshape(self.inner.inputs["weight"].shape)


class _Strided(_FlippedWeight):
    """Takes any NaN or Inf out of the weight, and adds its products after the kernel has run.

    The kernel would multiply it by the holes too, which turns outputs to NaN that it never meets.
    """

    def pack(self, name: str, array: Array) -> tuple[Any, Array | None]:
        array, kept = self._parted(name, array)
        return super().pack(name, array), kept

    def _parted(self, name: str, array: Array) -> tuple[Array, Array | None]:
        """Return an input for the kernel, and for `_products`: of a weight, its non-finite part."""
        if name != "weight":
            return array, array
        is_finite = np.isfinite(array)
        if is_finite.all():
            return array, None
        return np.where(is_finite, array, 0), np.where(is_finite, 0, array)

    def run(self, out: Array, given: dict[str, Any]) -> None:
        for_kernel, kept = {}, {}
        for name, value in given.items():
            pair = value if name in self.outer.constants else self._parted(name, value)
            for_kernel[name], kept[self.renamed.get(name, name)] = pair
        super().run(out, for_kernel)
        if kept["weight"] is None:
            return
        out, source, weight = map(self.channels_first, (out, kept["data"], kept["weight"]))
        with np.errstate(all="ignore"):
            sums = self._products(out, source, weight)
            # All other outputs are finished, and must not be activated twice.
            is_spoilt = ~np.isfinite(sums)
            sums += out
            activate(sums, self.outer.params)
            np.copyto(out, sums, where=is_spoilt)

    def _products(self, out: Array, source: Array, weight: Array) -> Array:
        """Return the transposed convolution, in the shape of `out`, one nonzero tap at a time."""
        geometry, sums = self._geometry, np.zeros_like(out)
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
            placement = geometry._replace(
                image=geometry.result, data_dilate=geometry.stride, pad=tuple(pad)
            )
            placed = np.zeros((*out.shape[:2], *lengths), out.dtype)
            fill_padded(
                products.reshape(*out.shape[:2], *geometry.result), placed, placement, "zeros"
            )
            sums += placed[tuple(elements)]
            del placed, products  # or they would still be held while the next are made
        return sums


def _wrap(outer: Problem, inner: Problem, op: Op) -> Op:
    return (_FlippedWeight if set(outer.params.stride) == {1} else _Strided)(outer, inner, op)


IMAGE_FORWARD_FORMS = in_pieces_or_whole(
    Rewrite(FORWARD_NAME, _restate, _wrap, target="Convolution"), _copied
)
