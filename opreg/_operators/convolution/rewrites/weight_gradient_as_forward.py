"""States the weight's gradient as a forward convolution of the data with the gradient.

The batch and the channels change places, and the gradient acts as the weight. A stride would
become a dilation, which many kernels lack, so the data is split into phases. At stride 2, taps 0,
2 and 4 read only even elements and taps 1 and 3 only odd ones, which makes two phases. Each phase
is another image of the forward batch. Where a phase has fewer taps than the first, its surplus
outputs are dropped, so a NaN reaches only the taps that read it.

A transform ignores data that meets only zeros in its weight, but not the other way around. So the
gradient is set to zero wherever it meets only zeros in the data.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

import opreg
from opreg import Op, Problem, Rewrite, TensorSpec
from opreg._operators.common.windows import overlap
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.padded_copy import (
    fill_padded,
    is_mostly_unread,
    padded_size,
)
from opreg._operators.convolution.rewrites.pieces import in_pieces_or_whole
from opreg._operators.convolution.rewrites.transposed_as_forward import FORWARD_NAME
from opreg.extend import Adapter, Array


class _Phases(NamedTuple):
    """The phases of one axis. Phase p has the taps p, p + number, p + 2 * number and so on.

    Attributes:
        step: How far apart the windows of those taps start, in the phase's elements.
        length: The elements of the padded data in each phase, which lie a stride apart.
    """

    number: int
    step: int
    length: int

    @classmethod
    def of(cls, geometry: Geometry, axis: int) -> "_Phases":
        stride, dilate, taps = geometry.stride[axis], geometry.dilate[axis], geometry.kernel[axis]
        common = math.gcd(stride, dilate)
        number = min(taps, stride // common)
        step = dilate // common if taps > number else 1
        return cls(number, step, (taps - 1) // number * step + geometry.result[axis])


def _restate(problem: Problem) -> Problem | None:
    geometry, inputs = Geometry.of(problem), problem.inputs
    if problem.params.pad_mode != "zeros" or set(geometry.data_dilate) != {1}:
        return None  # padding explicitly comes first
    if is_mostly_unread(geometry):
        return None
    axes = (_Phases.of(geometry, axis) for axis in range(geometry.rank))
    numbers, steps, lengths = zip(*axes, strict=True)
    data = (math.prod(numbers) * geometry.channels, geometry.groups * geometry.batch, *lengths)
    weight = (geometry.groups * geometry.filters, geometry.batch, *geometry.result)
    return opreg.restate(
        problem,
        operator="Convolution",
        inputs={
            "data": TensorSpec(data, inputs["data"].dtype),
            "weight": TensorSpec(weight, inputs["grad"].dtype),
        },
        params={"kernel": None, "stride": steps, "dilate": 1, "pad": 0, "layout": "channels_first"},
        constants=[],
    )


def _copied(problem: Problem, geometry: Geometry) -> int:
    """Count the phases and the gradient, and two more copies of them by rewrites or the kernel.

    Those cannot work in pieces, since the forward problem's weight is as large as its image.
    """
    axes = (_Phases.of(geometry, axis) for axis in range(geometry.rank))
    data = geometry.channels * math.prod(axis.number * axis.length for axis in axes)
    grad = geometry.filters * math.prod(geometry.result)
    return 3 * geometry.batch * geometry.groups * (data + grad)


def _windows_with_any(marks: Array, geometry: Geometry) -> Array:
    """Say for each window whether it has a tap on a mark. Each step doubles the taps covered."""
    found = np.zeros((*marks.shape[:2], *padded_size(geometry)), bool)
    fill_padded(marks, found, geometry, "zeros")
    axes = zip(geometry.kernel, geometry.dilate, geometry.stride, strict=True)
    for axis, (taps, dilate, stride) in enumerate(axes, 2):
        line, covered = found.swapaxes(0, axis), 1
        while more := min(covered, taps - covered):
            line, covered = line[: -more * dilate] | line[more * dilate :], covered + more
        found = line[::stride].swapaxes(0, axis)
    return found


class _ByPhase(Adapter):
    renamed: ClassVar[Mapping[str, str]] = {"grad": "weight"}

    def __init__(self, outer: Problem, inner: Problem, op: Op) -> None:
        super().__init__(outer, inner, op)
        self._geometry = geometry = Geometry.of(outer)
        self._axes = [_Phases.of(geometry, axis) for axis in range(geometry.rank)]
        self._numbers = tuple(axis.number for axis in self._axes)

    def pack(self, name: str, array: Array) -> Array:
        return array

    def run(self, out: Array, packed: dict[str, Any]) -> None:
        if self.outer.accuracy != "strict":
            packed["grad"] = self._without_unmet(packed["grad"], packed["data"])
        super().run(out, {name: Adapter.pack(self, name, each) for name, each in packed.items()})

    def _without_unmet(self, grad: Array, data: Array) -> Array:
        g = self._geometry
        is_met = _windows_with_any(np.asarray(g.grouped(data).any(2)), g)
        if is_met.all():
            return grad
        grouped = g.grouped(grad := grad.copy())
        np.copyto(grouped, 0, where=~is_met[:, :, None] & np.isfinite(grouped))
        return grad

    def _phases(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*map(range, self._numbers))

    def _overlap(self, axis: int, phase: int) -> tuple[slice, slice]:
        """Return the elements of the data that a phase holds, and where it holds them."""
        g, (number, step, _) = self._geometry, self._axes[axis]
        # What only a surplus output would read must have no part in a transform's rounding.
        length = (g.kernel[axis] - 1 - phase) // number * step + g.result[axis]
        return overlap(
            phase * g.dilate[axis] - g.pad[axis][0], g.stride[axis], length, g.image[axis]
        )

    def convert(self, name: str, array: Array) -> Array:
        if name == "grad":
            return self._geometry.channels_first(array).swapaxes(0, 1)
        source = self._geometry.grouped(array).swapaxes(0, 2)
        shape = self.inner.inputs["data"].shape
        phases = np.zeros((*self._numbers, *source.shape[:3], *shape[2:]), array.dtype)
        for phase in self._phases():
            taken, placed = zip(*itertools.starmap(self._overlap, enumerate(phase)), strict=True)
            phases[phase][..., *placed] = source[..., *taken]
        return phases

    def restore(self, result: Array, out: Array) -> None:
        by_phase = result.reshape(*self._numbers, self._geometry.channels, *result.shape[1:])
        weight: Any = self._geometry.channels_first(out).swapaxes(0, 1)
        for phase in self._phases():
            starts = zip(phase, self._numbers, strict=True)
            taps = weight[..., *(slice(start, None, step) for start, step in starts)]
            taps[...] = by_phase[phase][tuple(map(slice, taps.shape))]


WEIGHT_GRADIENT_AS_FORWARD = in_pieces_or_whole(
    Rewrite(FORWARD_NAME, _restate, _ByPhase, target="Convolution"), _copied
)
