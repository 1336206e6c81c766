"""Builds the tables of offsets that tell the gather tile where its operands lie."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from opreg_numba._conv.common.correlation import Correlation, Phase
from opreg_numba._micro.buffers import Buffer
from opreg_numba._runtime.boxes import balanced
from opreg_numba._runtime.tasks import offsets, steps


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


def terms_of(work: Correlation, channels: int, source: Buffer, phases: tuple[Phase, ...]) -> Terms:
    sums = [(channels, work.weight_strides[2], steps(channels, source.channel_pitch))]
    first = 0
    for axis, phase, window, pitch in zip(
        work.axes, phases, source.windows, source.pitches, strict=True
    ):
        along = steps(phase.taps, phase.offset_step * pitch, (phase.offset - window.offset) * pitch)
        sums.append((phase.taps, phase.tap_step * axis.weight_stride, along))
        first += phase.first_tap * axis.weight_stride
    sums.sort(key=lambda along: -along[1])
    columns = offsets(*(along for _, _, along in sums))
    return Terms([(size, stride) for size, stride, _ in sums], first, columns)


def box_offsets(box: tuple[int, ...], buffer: Buffer) -> NDArray[Any]:
    """Return where each position of a box starts in a buffer."""
    axes = zip(box, buffer.windows, buffer.pitches, strict=True)
    return offsets(*(steps(size, window.scale * pitch) for size, window, pitch in axes))


def depth_block(work: Correlation, width: int, depth: int) -> int:
    """Cut a sum into equal blocks whose weights take about half of the first cache."""
    return balanced(
        max(depth, 1), max(64, work.cpu.l1 * 9 // 16 // (width * work.vectors.itemsize))
    )
