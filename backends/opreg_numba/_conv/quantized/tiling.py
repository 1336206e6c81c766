"""Plans Winograd's method in integers, for 8-bit layers with 3x3 windows. It rounds nothing.

Spectra are 16-bit, and their products are summed in 32 bits. The matrices have been scaled to whole
numbers, so a tile's results are the true sums times a constant, which is then divided out. Those
multiples may wrap around on the way, and that does no harm as long as the true sums are small.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg.sizes import typical
from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import Panels, splits
from opreg_numba._conv.common.plans import cheapest
from opreg_numba._conv.common.resizing import schedule_like, split_like
from opreg_numba._conv.quantized import plan as direct
from opreg_numba._conv.quantized.plan import WordBoxPlan, moving
from opreg_numba._conv.winograd.matrices import Matrix
from opreg_numba._micro.buffers import Buffer, Span, in_place, interleaved, off_the_same_sets
from opreg_numba._runtime.boxes import Split, run_boxes
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.dots import PLAIN_PAIRS, Dot
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import INT8, INT16, Element, Vectors

_BOX_TILES = (1, 6, 12, 18, 30, 64)
_ROUNDING_SHARE = 0.25  # what the epilogue costs, as a part of a typical elementwise formula
_PACKING_BYTES = 12  # for each value of the weight's spectra, while NumPy works them out
_LARGEST_DATUM = 128  # the data is read as int8
_LARGEST_WEIGHT = 255  # less its zero point


class Tiling(NamedTuple):
    """The transforms of one axis, which give `scale` times the true results.

    Attributes:
        largest_sum: What a true sum must stay below. The scale's factors of 2 take the other bits.
    """

    data: Matrix
    kernel: Matrix
    result: Matrix
    scale: int
    largest_sum: int

    @property
    def side(self) -> int:
        """The outputs along one side of a tile."""
        return len(self.result)

    @property
    def points(self) -> int:
        """The values in the spectrum of a tile."""
        return len(self.data) ** 2

    def is_exact_for(self, weight: NDArray[Any]) -> bool:
        """Say whether the spectra and the sums of this centered weight fit, whatever the data."""
        magnitudes = np.abs(weight.reshape(len(weight), -1), dtype=np.int16)
        gain = max(sum(map(abs, row)) for row in self.kernel) ** 2
        spectrum, total = gain * int(magnitudes.max()), int(magnitudes.sum(1, np.int64).max())
        return spectrum < 2**15 and total * _LARGEST_DATUM < self.largest_sum


SMALL = Tiling(
    data=((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)),
    kernel=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
    result=((1, 1, 1, 0), (0, 1, -1, 1)),
    scale=2,
    largest_sum=2**29,
)
LARGE = Tiling(
    data=(
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    ),
    kernel=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
    result=((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 4)),
    scale=24,
    largest_sum=2**25,
)
# With no more than this many, the small tiling is exact for every weight.
MOST_CHANNELS = SMALL.largest_sum // (9 * _LARGEST_DATUM * _LARGEST_WEIGHT)


@dataclass
class TiledPlan(WordBoxPlan):
    """A plan whose split counts tiles along y and x. Its target holds all of a task's panels."""

    tiling: Tiling

    @property
    def operand(self) -> Element:
        return INT8

    @property
    def table_panels(self) -> Panels:
        """The epilogue takes one vector of filters at a time."""
        per_group = self.panels.per_group * self.panels.tile[1]
        return self.panels._replace(width=self.work.vectors.lanes, per_group=per_group)


def spectrum_pitches(work: Correlation, tiles: int) -> tuple[int, int]:
    """Lay out a box's spectra as [point][tile][channel], and return the first two pitches."""
    halves = Vectors.carrying(work.cpu, INT16)
    channels = round_up(work.channels, halves.lanes)
    return off_the_same_sets(tiles * channels, halves), channels


def sum_pitch(work: Correlation, panels: Panels, tiles: int) -> int:
    """Lay out a panel's sums as [point][tile][filter], and return the pitch of the points."""
    return off_the_same_sets(tiles * panels.width, work.vectors)


def _buffers(
    work: Correlation, copies: Sequence[Correlation], side: int, box: Sequence[int], filters: int
) -> tuple[Buffer, Buffer]:
    """Describe a box's source, and its target for this many filters."""
    sides = list(zip(work.axes, (1, 1, side, side), box, strict=True))
    reads = [
        Span(n * axis.step, -axis.pad, (n * size - 1) * axis.step + axis.taps)
        for axis, n, size in sides
    ]
    reading, writing = (each.vectors for each in copies)
    source = interleaved(work.source, reads, work.channels, reading, room=work.channels)
    tensor, writes = work.target, [Span(n, 0, n * size) for _, n, size in sides]
    is_whole = not any(axis.target % n for axis, n, _ in sides)
    if is_whole and tensor.channel_stride == 1 and work.filters % work.vectors.lanes == 0:
        return source, in_place(tensor, writes, filters)
    return source, interleaved(tensor, writes, min(filters, work.filters), writing, room=filters)


def _transform_cycles(work: Correlation, tiling: Tiling, is_final: bool) -> float:
    """Estimate transforming one tile of one vector."""
    matrix, costs = tiling.result if is_final else tiling.data, work.costs
    lines = len(matrix) + len(matrix[0])
    terms = sum(value != 0 for row in matrix for value in row)
    per_line = lines * costs.transform_value + terms * costs.transform_term
    rounding = is_final * tiling.side**2 * _ROUNDING_SHARE * costs.elementwise_vector
    return costs.transform + lines * per_line + rounding


def _extents(work: Correlation, tiling: Tiling) -> tuple[int, ...]:
    batch, z, y, x = work.outputs
    return batch, z, ceil_div(y, tiling.side), ceil_div(x, tiling.side)


def resized(like: TiledPlan, work: Correlation) -> TiledPlan:
    split, panels = split_like(like, _extents(work, like.tiling), work.threads), like.panels
    copies = moving(work, like.data), moving(work, work.vectors.types.output)
    filters = int(split.sizes[5]) * panels.width
    buffers = _buffers(work, copies, like.tiling.side, split.box, filters)
    schedule = schedule_like(like, work, split.tasks)
    return TiledPlan(*schedule, work, split, *buffers, panels, like.dot, like.data, like.tiling)


def _candidates(work: Correlation, dot: Dot, data: Element, tiling: Tiling) -> Iterator[TiledPlan]:
    costs, panels, points = work.costs, direct.panels_for(work, dot, False), tiling.points
    extents, depth = _extents(work, tiling), ceil_div(work.channels, dot.taps)
    panel_bytes = points * depth * panels.width * 4
    packing = 0 if work.is_bound else _PACKING_BYTES * panel_bytes * panels.total // 2
    copies = reading, writing = moving(work, data), moving(work, work.vectors.types.output)
    inward = ceil_div(depth, work.vectors.lanes) * _transform_cycles(work, tiling, False)
    outward = panels.tile[1] * _transform_cycles(work, tiling, True)
    for box in run_boxes(extents, _BOX_TILES, work.threads):
        boxes, tiles = Split(extents, box).boxes, math.prod(box)
        rows = ceil_div(math.prod(extents), boxes)
        spectra = 2 * points * spectrum_pitches(work, tiles)[0]
        held = spectra + 4 * points * sum_pitch(work, panels, tiles)
        per_product = estimate.products(rows, depth, panels.tile, costs.fma, work)
        compute = points * (costs.product + per_product)
        compute = estimate.streamed(compute, panel_bytes, panel_bytes * panels.total, work)
        compute *= 1 + costs.spilled_source * estimate.spilled(held, work.cpu.l2)
        per_panel = costs.panel + compute + rows * outward
        for split in splits(work, panels, Split(extents, box), [1]):
            source, target = _buffers(work, copies, tiling.side, box, split.sizes[5] * panels.width)
            staging = estimate.copy(source, reading) + estimate.copy(target, writing)
            cycles = split.tasks * (costs.task + staging + rows * inward)
            cycles += boxes * panels.total * per_panel
            scratch = held + source.size * direct.staged_bytes(data)
            scratch += target.size * writing.vectors.itemsize
            schedule = estimate.on_threads(cycles, split.tasks, work, scratch, packing)
            yield TiledPlan(*schedule, work, split, source, target, panels, dot, data, tiling)


def plan_of(problem: Problem, cpu: Cpu, dot: Dot, tiling: Tiling) -> TiledPlan:
    work = direct.work_of(problem, cpu, dot)
    return cheapest(_candidates(work, dot, direct.data_of(problem), tiling), work.workspace)


def why_unsupported(problem: Problem, cpu: Cpu) -> str | None:
    if why := direct.why_unsupported(problem, cpu, "direct"):
        return why
    work = direct.work_of(problem, cpu, PLAIN_PAIRS)
    *_, y, x = work.axes
    if (y.taps, x.taps, work.taps) != (3, 3, 9):
        return f"a window of {'x'.join(map(str, problem.params.kernel))}"
    if work.axes[1].source_dilate > 1 or any(
        (axis.stride, axis.dilate, axis.source_dilate) != (1, 1, 1) for axis in (y, x)
    ):
        return "a stride or a dilation"
    if work.channels > MOST_CHANNELS:
        return f"{work.channels} channels in a group, more than {MOST_CHANNELS}"
    work = direct.work_of(problem := typical(problem), cpu, PLAIN_PAIRS)
    plans = _candidates(work, PLAIN_PAIRS, direct.data_of(problem), SMALL)  # the smallest first
    if any(plan.scratch_bytes <= work.workspace for plan in plans):
        return None
    return f"{plan_of(problem, cpu, PLAIN_PAIRS, SMALL).scratch_bytes / 2**20:.1f} MB of scratch"
