"""Finds the operands whose gradient a transform must leave to the direct kernel.

- One has a blank patch: zeros in all of a group's channels, and so many that some pixel of the
  other meets nothing else. That pixel must have no part in the result, not even in its rounding.
- Both have a coarse channel, such as whole numbers, so that a direct sum could be exact.

Ordinary operands cost a look at about one value for each channel, and one for each window's worth
of pixels.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.weight_gradient.plan import inspecting
from opreg_numba._conv.winograd.searching import Grain, Search, is_zero, most_steps
from opreg_numba._jit.ir import Flag, Int, Pointer, Variable, Vector, only_if, select
from opreg_numba._jit.records import Size, Source, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.buffers import Tensor
from opreg_numba._runtime.job import Job
from opreg_numba._target.types import Vectors

_SAMPLES = 64  # the pixels in which a channel's grid is looked for
_MOST_TERMS = 16  # no more are counted on, since either operand may be sparse
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples fall in step with no pattern


class _Axis(NamedTuple):
    """One axis of one operand.

    Tap t joins its element i to the other's (i * scale + t * dilate + offset) / divisor, if that
    is a whole number.

    Attributes:
        probes: Some elements, of which each element of the other operand meets at least one.
        parts: The tasks that share them, or 1.
    """

    size: Size
    stride: Size
    taps: Size
    scale: Size
    dilate: Size
    offset: Size
    divisor: Size
    probes: Table
    probe_count: Size
    parts: Size = 1


class _Factor(NamedTuple):
    """One operand. `channels` are those of a group, and `samples` the offsets of some pixels."""

    axes: list[_Axis]
    groups: Size
    channels: Size
    channel_stride: Size
    samples: Table
    sample_count: Size


class _Operands(NamedTuple):
    gradient: Source
    source: Source


class _Factors(NamedTuple):
    """`terms` is what a sum surely comes to, as a multiple of its largest product."""

    gradient: _Factor
    source: _Factor
    terms: Size


def _probes(search: Search, factor: _Factor, task: Int, axis: int = 0) -> Iterator[list[Int]]:
    if axis == 4:
        yield []
        return
    along = factor.axes[axis]
    first, stop = ((task % along.parts + end) * along.probe_count // along.parts for end in (0, 1))
    for index in search.loop(stop - first):
        for rest in _probes(search, factor, task, axis + 1):
            yield [along.probes[first + index], *rest]


def _partners(
    search: Search, own: _Factor, other: _Factor, pixel: Sequence[Int], axis: int = 0
) -> Iterator[list[Int]]:
    """Emit a loop over the other operand's pixels that one of its own meets."""
    if axis == 4:
        yield []
        return
    along = own.axes[axis]
    for tap in search.loop(along.taps):
        place = pixel[axis] * along.scale + tap * along.dilate + along.offset
        is_inside = place.is_index_of(other.axes[axis].size * along.divisor)
        with only_if(is_inside & (place % along.divisor).equals(0)):
            for rest in _partners(search, own, other, pixel, axis + 1):
                yield [place // along.divisor, *rest]


def _is_blank(vectors: Vectors, factor: _Factor, start: Pointer, pixel: Sequence[Int]) -> Flag:
    offset = sum(at * factor.axes[axis].stride for axis, at in enumerate(pixel))
    return is_zero(vectors, start + offset, factor.channels, factor.channel_stride)


def _find_blank_patch(
    vectors: Vectors, search: Search, own: _Factor, other: _Factor, array: Pointer, task: Int
) -> None:
    for group in search.loop(own.groups):
        start = array + group * own.channels * own.channel_stride
        for probe in _probes(search, own, task):
            with only_if(_is_blank(vectors, own, start, probe)):
                for theirs in _partners(search, own, other, probe):
                    meeting = Search()
                    for pixel in _partners(meeting, other, own, theirs):
                        meeting.end_if(~_is_blank(vectors, own, start, pixel))
                    search.end_if(~meeting.has_found)


def _fewest_steps(vectors: Vectors, search: Search, factor: _Factor, array: Pointer) -> Vector:
    """Return the steps of the coarsest channel. End the search at one that is exact with any."""
    fewest = Variable(Grain(vectors).steps)
    for channel in search.loop(factor.groups * factor.channels):
        grain = Grain(vectors)
        for sample in grain.loop(factor.sample_count):
            grain.see(array + (channel * factor.channel_stride + factor.samples[sample]))
        search.end_if(grain.is_lone_power)
        fewest.value = fewest.value.at_most(grain.steps)
    return fewest.value


@Routine.light
def _inspect(vectors: Vectors, factors: _Factors, arrays: _Operands, _: Pointer, task: Int) -> Int:
    """Return 1 if the operands need direct sums."""
    search, gradient, source = Search(), factors.gradient, factors.source
    _find_blank_patch(vectors, search, gradient, source, arrays.gradient, task)
    _find_blank_patch(vectors, search, source, gradient, arrays.source, task)
    with only_if(task.equals(0)):
        left = _fewest_steps(vectors, search, gradient, arrays.gradient)
        right = _fewest_steps(vectors, search, source, arrays.source)
        steps = left * right * left.holding(factors.terms)
        # A gradient of ones is coarse, but has no exact sum with ordinary data.
        is_ordinary = left.at_least(right) >= Grain(vectors).steps
        search.end_if((~is_ordinary & (steps <= most_steps(vectors))).any())
    return select(search.has_found, 1, 0)


def _probes_of(size: int, partners: int, step: int) -> NDArray[Any]:
    """List elements so that each run of `partners`, `step` apart, has one, even at an end."""
    step = min(step, size)
    lattice = np.add.outer(np.arange(0, size, partners * step), np.arange(step)).ravel()
    return np.concatenate([lattice[lattice < size - step], np.arange(size - step, size)])


@functools.cache
def _fractions() -> NDArray[Any]:
    return np.arange(1, _SAMPLES + 1) * _GOLDEN_RATIO % 1


def _factor(work: Correlation, tensor: Tensor, is_source: bool, tasks: int) -> _Factor:
    axes = []
    for axis, size, stride in zip(work.axes, tensor.sizes, tensor.strides, strict=True):
        dilate = axis.dilate if axis.taps > 1 else 1
        if is_source:
            link, partners = (1, -dilate, axis.pad, axis.stride), axis.taps
        else:
            link, partners = (axis.stride, dilate, -axis.pad, 1), max(axis.taps // axis.stride, 1)
        probes = _probes_of(size, partners, dilate)
        axes.append(_Axis(size, stride, axis.taps, *link, probes, len(probes)))
    longest = max(range(4), key=lambda number: axes[number].probe_count)
    axes[longest] = axes[longest]._replace(parts=tasks)
    count = math.prod(tensor.sizes)
    pixels = np.arange(count) if count <= _SAMPLES else (_fractions() * count).astype(np.int64)
    samples = np.dot(tensor.strides, np.unravel_index(pixels, tensor.sizes))
    channels = tensor.channels // work.groups
    return _Factor(axes, work.groups, channels, tensor.channel_stride, samples, len(samples))


def inspection_of(work: Correlation) -> Job:
    """Make the job whose `run(gradient, source)` says whether those need direct sums."""
    cycles, _, tasks = inspecting(work)
    gradient = _factor(work, work.target, False, tasks)
    source = _factor(work, work.source, True, tasks)
    pixels = math.prod(work.outputs)
    factors = _Factors(gradient, source, min(max(pixels // _SAMPLES, 1), _MOST_TERMS))
    return Job(_inspect.compile(work.vectors), factors, tasks, tasks, cycles=cycles)
