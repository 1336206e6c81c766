"""Describes any convolution in the one form that the algorithms plan for: a correlation.

The array that is read is the source, and the one that is written is the target. Both have a batch
and three spatial axes, and strides stand in for the layout. A 1-D layer gets two axes of size 1. A
transposed layer of stride 2 becomes a correlation whose source has a hole after each element.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from propcache import cached_property

from opreg import Problem
from opreg.convolution import Geometry
from opreg.sizes import exceeds
from opreg_numba._micro.buffers import Span, Tensor
from opreg_numba._micro.terms import Term
from opreg_numba._target.costs import Costs
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Element, Vectors

MAX_RANK = 3
# Scratch is kept after a call, so it leaves room for the buffers of a rewrite's NumPy arithmetic.
_RESERVED_BYTES = 3 * 2**16
_USUAL_WORKSPACE_MB = 64  # for an operator that has no such parameter
_FEW_PHASES = 256  # each takes time to plan
_TRANSPOSED = ("Deconvolution", "ConvolutionBackwardData", "AdderBackwardData")
_TERMS = {
    "Adder": Term.DISTANCE,
    "AdderBackwardData": Term.SIGNED_A,
    "AdderBackwardWeight": Term.SIGNED_B,
}


class Phase(NamedTuple):
    """The taps that one class of outputs needs, on an axis whose source has holes.

    With a hole after each element and 3 taps, the even outputs meet data at taps 0 and 2, and the
    odd ones at tap 1. Those are two phases. An axis without holes has one.

    A phase's tap j is tap `first_tap + j * tap_step` of the kernel. For output
    `q * period + phase` it reads the source at `q * step + offset + j * offset_step`.
    """

    taps: int
    first_tap: int
    tap_step: int
    offset: int
    offset_step: int


class Axis(NamedTuple):
    """One axis of a correlation. The batch is an axis too, with one tap.

    Tap t of target element i reads position `i * stride + t * dilate - pad` of the source, whose
    elements lie `source_dilate` positions apart. Compiled code can read an axis as a record.

    Attributes:
        source, target: Their sizes on this axis.
        source_stride, target_stride, weight_stride: The steps in memory, in elements.
    """

    source: int
    target: int
    source_stride: int
    target_stride: int
    weight_stride: int = 0
    taps: int = 1
    stride: int = 1
    dilate: int = 1
    source_dilate: int = 1
    pad: int = 0

    @property
    def period(self) -> int:
        """The number of phases: the outputs after which the pattern of holes repeats."""
        return min(self.source_dilate // math.gcd(self.stride, self.source_dilate), self.target)

    @property
    def step(self) -> int:
        """How far the source moves in one period."""
        if self.stride == 1 or self.positions <= 1:
            return 1
        return self.stride // math.gcd(self.stride, self.source_dilate)

    @property
    def positions(self) -> int:
        """The number of periods, the last of which may be cut short."""
        return ceil_div(self.target, self.period)

    @property
    def is_pointwise(self) -> bool:
        untouched = (self.taps, self.stride, self.source_dilate, self.pad) == (1, 1, 1, 0)
        return untouched and self.source == self.target

    def phases(self) -> list[Phase]:
        if self.source_dilate == 1:
            return [Phase(self.taps, 0, 1, -self.pad, self.dilate if self.taps > 1 else 1)]
        common = math.gcd(self.dilate, self.source_dilate)
        tap_step, offset_step = self.source_dilate // common, self.dilate // common
        phases = []
        for remainder in range(self.period):
            start = remainder * self.stride - self.pad
            first = -(start // common) * pow(offset_step, -1, tap_step) % tap_step
            taps = 0 if start % common else len(range(first, self.taps, tap_step))
            offset = (start + first * self.dilate) // self.source_dilate
            if taps > 1:
                phases.append(Phase(taps, first, tap_step, offset, offset_step))
            else:
                phases.append(Phase(taps, first * taps, 1, offset * taps, 1))
        return phases

    def receptive_field(self) -> tuple[int, int]:
        """Return the lowest offset that any tap reads, and the length up to the highest.

        With 3 taps and a pad of 1 it is (-1, 3), so 8 outputs read 10 elements, from one before.
        """
        if self.source_dilate == 1:
            reach = (self.taps - 1) * self.dilate
            return min(reach, 0) - self.pad, abs(reach) + 1
        ends = [
            phase.offset + tap * phase.offset_step
            for phase in self.phases()
            if phase.taps
            for tap in (0, phase.taps - 1)
        ] or [0]
        return min(ends), max(ends) - min(ends) + 1

    def forward(self) -> "Axis":
        """Return an axis without holes with its taps in the order in which they read the source."""
        return self._replace(dilate=abs(self.dilate), pad=-self.receptive_field()[0])

    @property
    def is_unpadded(self) -> bool:
        """Whether every tap of every output falls inside the source."""
        low, length = self.receptive_field()
        return 0 <= low <= self.source - length - (self.positions - 1) * self.step


class _Fields(NamedTuple):
    """What a `Correlation` is made of.

    Attributes:
        axes: The batch, z, y and x.
        channels, filters: Of the source and of the target, in one group.
        weight_strides: Along the groups, the filters and the channels.
        threads: The most that may be used.
        workspace: The bytes of temporary memory that a plan may take.
        is_bound: Whether the weight is a constant, which is packed once.
        term: What is summed.
        narrow: The type of the source and the target, if that is a 16-bit float.
        filter_classes: The equal runs of a group's filters that stand for different positions.
    """

    axes: tuple[Axis, ...]
    groups: int
    channels: int
    filters: int
    source_channel_stride: int
    target_channel_stride: int
    weight_strides: tuple[int, int, int]
    cpu: Cpu
    vectors: Vectors
    threads: int
    workspace: int
    is_bound: bool
    has_residual: bool
    term: Term
    narrow: Element | None = None
    filter_classes: int = 1


class Correlation(_Fields):
    """A problem as the planners see it, with the CPU and the limits to plan for.

    target[group, filter] is the sum, over channels and taps, of source[group, channel] * weight.
    """

    @cached_property
    def costs(self) -> Costs:
        return self.cpu.costs

    @property
    def outer(self) -> Vectors:
        """The vectors of the code that touches the source and the target, and not just buffers."""
        return self.vectors.storing(self.narrow) if self.narrow else self.vectors

    @cached_property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        return tuple(axis.target for axis in self.axes)

    @cached_property
    def positions(self) -> tuple[int, ...]:
        return tuple(axis.positions for axis in self.axes)

    @cached_property
    def periods(self) -> list[int]:
        return [axis.period for axis in self.axes]

    @property
    def phase_count(self) -> int:
        return math.prod(self.periods)

    @property
    def has_holes(self) -> bool:
        return any(axis.source_dilate > 1 for axis in self.axes)

    @property
    def is_planar(self) -> bool:
        """Whether each channel of the source is a plane of its own, as it is channels-first."""
        return self.source_channel_stride != 1

    @cached_property
    def is_unpadded(self) -> bool:
        return all(axis.is_unpadded for axis in self.axes)

    @cached_property
    def _reads(self) -> list[tuple[int, int, int]]:
        return [(axis.step, *axis.receptive_field()) for axis in self.axes]

    def windows(self, box: Sequence[int]) -> list[Span]:
        """Return the part of the source that a box of outputs reads."""
        reads = zip(self._reads, box, strict=False)
        return [Span(step, low, (size - 1) * step + length) for (step, low, length), size in reads]

    @property
    def outgrows_caches(self) -> Any:
        """1 if prefetching the source and the target pays, or 0 if the third cache keeps up."""
        sources = math.prod(self.source.sizes) * self.channels
        targets = math.prod(self.outputs) * self.filters
        return exceeds((sources + targets) * self.groups * self.vectors.itemsize, self.cpu.l3 // 2)

    @cached_property
    def source(self) -> Tensor:
        sizes, _, strides, *_ = zip(*self.axes, strict=True)
        channels = self.groups * self.channels
        return Tensor(sizes, strides, channels, self.source_channel_stride, self.narrow)

    @cached_property
    def target(self) -> Tensor:
        _, sizes, _, strides, *_ = zip(*self.axes, strict=True)
        filters = self.groups * self.filters
        return Tensor(sizes, strides, filters, self.target_channel_stride, self.narrow)


def _strides(
    outer_size: int, sizes: Sequence[int], channels_last: bool
) -> tuple[int, int, list[int]]:
    """Return the strides of the first axis, of the channel axis and of each spatial axis."""
    unit = outer_size if channels_last else 1
    spatial = [unit * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return outer_size * math.prod(sizes), 1 if channels_last else math.prod(sizes), spatial


def correlation_of(problem: Problem, cpu: Cpu, vectors: Vectors | None = None) -> Correlation:
    shape = Geometry.of(problem)
    last = shape.channels_last
    image_batch, image_channel, image = _strides(shape.groups * shape.channels, shape.image, last)
    result_batch, result_filter, result = _strides(shape.groups * shape.filters, shape.result, last)
    weight_filter, weight_channel, weight = _strides(shape.channels, shape.kernel, last)
    axes = [Axis(shape.batch, shape.batch, image_batch, result_batch)]
    pads = [int(before) for before, _ in shape.pad]
    windows = shape.kernel, shape.stride, shape.dilate, shape.data_dilate, pads
    axes += map(Axis, shape.image, shape.result, image, result, weight, *windows)
    workspace = int(problem.params.get("workspace", _USUAL_WORKSPACE_MB) * 2**20)
    outer = vectors or Vectors.computing(cpu, problem.output.dtype)
    narrow = outer.types.source if outer.is_narrow else None
    forward = Correlation(
        axes=tuple(axes),
        groups=shape.groups,
        channels=shape.channels,
        filters=shape.filters,
        source_channel_stride=image_channel,
        target_channel_stride=result_filter,
        weight_strides=(shape.filters * weight_filter, weight_filter, weight_channel),
        cpu=cpu,
        vectors=outer.wide if narrow else outer,
        threads=problem.num_threads,
        workspace=max(workspace - _RESERVED_BYTES, 0),
        is_bound="weight" in problem.constants,
        has_residual="residual" in problem.inputs,
        term=_TERMS.get(problem.operator, Term.PRODUCT),
        narrow=narrow,
    )
    work = _transposed(forward) if problem.operator in _TRANSPOSED else forward
    return work._replace(axes=_simplified(work.axes))


def _transposed(work: Correlation) -> Correlation:
    """Return the adjoint, in which the stride makes the holes and the taps walk backward."""
    group, filter_, channel = work.weight_strides
    axes = (
        axis._replace(
            source=axis.target,
            target=axis.source,
            source_stride=axis.target_stride,
            target_stride=axis.source_stride,
            stride=axis.source_dilate,
            source_dilate=spacing,
            dilate=-axis.dilate,
            pad=-axis.pad,
        )
        for axis, spacing in zip(work.axes, _spacings(work.axes), strict=True)
    )
    return work._replace(
        axes=tuple(axes),
        channels=work.filters,
        filters=work.channels,
        source_channel_stride=work.target_channel_stride,
        target_channel_stride=work.source_channel_stride,
        weight_strides=(group, channel, filter_),
    )


def _spacings(axes: Sequence[Axis]) -> list[int]:
    """Return how far apart the adjoint's source has its elements, on each axis.

    A lone element allows any spacing. With a whole window's, each output gets at most one tap.
    """
    widened = [
        max(axis.stride, (axis.taps - 1) * axis.dilate + 1)
        if axis.target == axis.source_dilate == 1
        else axis.stride
        for axis in axes
    ]
    return widened if math.prod(widened) <= _FEW_PHASES else [axis.stride for axis in axes]


def _simplified(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """Return the batch and three axes, merging where it can: a 1x1 layer sees 7x7 pixels as 49."""
    batch, *spatial = axes
    kept: list[Axis] = []
    for axis in map(_subsampled, spatial):
        if kept and (merged := _merged(kept[-1], axis)):
            kept[-1] = merged
        elif not (axis.is_pointwise and axis.target == 1):
            kept.append(axis)
    unit = Axis(1, 1, 0, 0)
    if len(kept) == 1 and (merged := _merged(batch, kept[0])):
        batch, kept = unit, [merged]
    return (batch, *[unit] * (MAX_RANK - len(kept)), *kept)


def _subsampled(axis: Axis) -> Axis:
    """Turn the stride of a one-tap axis into a view of the elements that it reads."""
    # Along a contiguous axis, copying every other element costs more than copying them all.
    is_cheaper_whole = axis.source_stride == 1 and axis.stride == 2
    if (axis.taps, axis.source_dilate, axis.pad) != (1, 1, 0):
        return axis
    if is_cheaper_whole and axis.target > 1:
        return axis
    kept = min(ceil_div(axis.source, axis.stride), axis.target)
    step = axis.source_stride * (axis.stride if kept > 1 else 1)
    return axis._replace(source=kept, source_stride=step, stride=1)


def _merged(outer: Axis, inner: Axis) -> Axis | None:
    size = inner.target
    follows = outer.source_stride == size * inner.source_stride
    follows &= outer.target_stride == size * inner.target_stride
    if not (outer.is_pointwise and inner.is_pointwise and follows):
        return None
    return inner._replace(source=outer.source * size, target=outer.target * size)
