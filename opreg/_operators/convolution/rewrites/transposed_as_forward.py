"""States Deconvolution and the data's gradient as a forward convolution.

The input is dilated by the stride and padded: at stride 2, [a, b] becomes [a, 0, b], where the 0
is called a hole. The weight is flipped, and the channels and the filters of each group change
places. The weight gains no taps, so a NaN spoils no more outputs than it should.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.activation.apply import activate
from opreg._operators.common.windows.axes import dilated
from opreg._operators.common.windows.shapes import Parts
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg.extend import Adapter, Array

FORWARD_NAME = "state as a forward convolution"

# The products of non-finite weights are added to this many outputs at a time, or to one row.
_BLOCK_SIZE = 1 << 13
_ALL = (slice(None),)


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
    """Count the dilated and padded input, which a later rewrite or the kernel may make."""
    axes = zip(geometry.image, geometry.data_dilate, geometry.span, strict=True)
    padded = math.prod(dilated(size, step) + span - 1 for size, step, span in axes)
    return geometry.batch * geometry.groups * geometry.filters * padded


class _FlippedWeight(Adapter):
    renamed: ClassVar[Mapping[str, str]] = {"grad": "data"}

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = Geometry.of(outer)
        self.packing = (self.packing, self._geometry.groups)

    def convert(self, name: str, array: Array) -> Array:
        return self._geometry.transposed_weight(array) if name == "weight" else array


class _Strided(_FlippedWeight):
    """Takes any NaN or Inf out of the weight, and adds its products after the kernel has run.

    The kernel would multiply it by the holes too, which turns outputs to NaN that it never meets.
    """

    def pack(self, name: str, array: Array) -> tuple[Any, Array | None]:
        """Return an input for the kernel, and for `_add_tap`: of a weight, its non-finite part."""
        if name != "weight":
            return super().pack(name, array), array
        if (is_finite := np.isfinite(array)).all():
            return super().pack(name, array), None
        return super().pack(name, np.where(is_finite, array, 0)), np.where(is_finite, 0, array)

    def run(self, out: Array, packed: dict[str, Any]) -> None:
        super().run(out, {name: for_kernel for name, (for_kernel, _) in packed.items()})
        (_, source), (_, weight), *_ = packed.values()
        if weight is None:
            return
        out, source, weight = map(self._geometry.channels_first, (out, source, weight))
        taps: Any = np.argwhere((weight != 0).any(axis=(0, 1))).tolist()
        step = max(1, _BLOCK_SIZE // out[0, :, 0].size)
        for image, row in itertools.product(range(len(out)), range(0, out.shape[2], step)):
            block = out[image, :, row : row + step]
            with np.errstate(all="ignore"):
                sums = np.zeros_like(block)
                for tap in taps:
                    self._add_tap(sums, row, source[image], weight[..., *tap], tap)
                # All other outputs are finished, and must not be activated twice.
                is_spoilt = ~np.isfinite(sums)
                sums += block
                activate(sums, self.outer.params)
            np.copyto(block, sums, where=is_spoilt)

    def _add_tap(self, sums: Array, row: int, source: Array, matrix: Array, tap: list[int]) -> None:
        """Add one tap's products to `sums`, which is one image's output from `row` onwards."""
        g = self._geometry
        read, written = [], []
        for axis, size in enumerate(sums.shape[1:]):
            elements = np.arange(size) + (0 if axis else row)
            offset = g.pad[axis][0] - tap[axis] * g.dilate[axis]
            results, past = np.divmod(elements * g.data_dilate[axis] + offset, g.stride[axis])
            is_met = (past == 0) & (results >= 0) & (results < g.result[axis])
            read.append(results[is_met])
            written.append(np.flatnonzero(is_met))
        factors = source[_ALL + np.ix_(*read)]
        pixels = factors.shape[1:]
        products = np.einsum(
            "gf...,gfc->gc...",
            factors.reshape(g.groups, g.filters, *pixels),
            matrix.reshape(g.groups, g.filters, g.channels),
        )
        sums[_ALL + np.ix_(*written)] += products.reshape(len(sums), *pixels)


def _wrap(outer: Problem, inner: Problem, op: Op) -> Op:
    return (_FlippedWeight if set(outer.params.stride) == {1} else _Strided)(outer, inner, op)


TRANSPOSED_AS_FORWARD = in_pieces_or_whole(
    Rewrite(FORWARD_NAME, _restate, _wrap, target="Convolution"), _copied
)
