"""Builds the tables of offsets that tell the gather tile where its operands lie."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opreg_numba._conv.common.correlation import Axis, Correlation, Phase
from opreg_numba._conv.common.panels import longest_block
from opreg_numba._micro.buffers import Buffer
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.tables import listed, offsets, steps


class Terms(NamedTuple):
    """The terms of one phase's sum, in the order of the weight's memory.

    Attributes:
        dimensions: The (size, stride) of each axis of the weight that the sum runs over.
        weight: The offset of the first term in the weight.
        columns: The offset of each term in the staged source.
    """

    dimensions: list[tuple[int, int]]
    weight: int
    columns: NDArray[Any]


def each_phase(work: Correlation, target: Buffer) -> Iterator[tuple[Sequence[Phase], int]]:
    """Yield each combination of the axes' phases, and where its outputs start in a box."""
    starts = offsets(*map(steps, (axis.period for axis in work.axes), target.pitches))
    return zip(itertools.product(*map(Axis.phases, work.axes)), listed(starts), strict=True)


def tap_offsets(source: Buffer, phases: Sequence[Phase]) -> list[NDArray[Any]]:
    """Return, for each axis, where a phase's taps read the staged source."""
    return [
        steps(phase.taps, phase.offset_step * pitch, (phase.offset - window.offset) * pitch)
        for phase, window, pitch in zip(phases, source.windows, source.pitches, strict=True)
    ]


def terms_of(
    work: Correlation, channels: int, source: Buffer, phases: Sequence[Phase] = ()
) -> Terms:
    """List the terms of a phase, which need not be named if the source has no holes."""
    phases = phases or [axis.phases()[0] for axis in work.axes]
    sums, first = [(channels, work.weight_strides[2], steps(channels, source.channel_pitch))], 0
    for axis, phase, along in zip(work.axes, phases, tap_offsets(source, phases), strict=True):
        sums.append((phase.taps, phase.tap_step * axis.weight_stride, along))
        first += phase.first_tap * axis.weight_stride
    sums.sort(key=lambda along: -along[1])
    columns = offsets(*(along for _, _, along in sums))
    return Terms([(size, stride) for size, stride, _ in sums], first, columns)


def box_offsets(box: tuple[int, ...], buffer: Buffer) -> Any:
    """Return where each position of a box starts in a buffer."""
    axes = zip(box, buffer.windows, buffer.pitches, strict=True)
    return offsets(*(steps(size, window.scale * pitch) for size, window, pitch in axes))


def depth_block(work: Correlation, width: int, depth: int) -> int:
    """Cut a sum into equal blocks whose weights take about half of the first cache."""
    return balanced(max(depth, 1), longest_block(work, width))
