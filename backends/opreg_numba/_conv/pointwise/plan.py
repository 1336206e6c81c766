"""Plans the pointwise kernel: channels-first 1x1 layers, with vectors along the pixels.

The gather tile would transpose the whole source and the whole target, which costs as much as the
sums do when a layer has few channels.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from opreg_numba._conv.common import costs
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.plans import Plan
from opreg_numba._runtime.boxes import Split, balanced
from opreg_numba._target.sizes import ceil_div


@dataclass
class PointwisePlan(Plan):
    """The split's x axis counts panels of pixels, and its last counts filters."""

    tile: tuple[int, int]


def why_unsupported(work: Correlation) -> str | None:
    _, z, y, x = work.axes
    if not all(axis.is_pointwise for axis in work.axes) or z.target * y.target > 1:
        return "a larger kernel, a stride or a pad"
    if (x.source_stride, x.target_stride) != (1, 1):
        return "channels last"
    return f"{x.target} pixels" if x.target < work.vectors.lanes else None


def least_cycles(work: Correlation) -> float:
    vectors = work.axes[0].target * work.axes[3].target / work.vectors.lanes
    return vectors * work.groups * work.filters * work.channels * costs.POINTWISE_FMA


def candidates(work: Correlation) -> Iterator[PointwisePlan]:
    (batch, _, _, x), itemsize, lanes = work.axes, work.vectors.itemsize, work.vectors.lanes
    weight_bytes = work.filters * work.channels * itemsize
    for tile in work.cpu.gather_tiles:
        width = tile[1] * lanes
        if width > x.target:
            continue
        panels, panel_bytes = ceil_div(x.target, width), max(work.channels, 1) * width * itemsize
        most = min(work.cpu.l2 // 4, costs.workspace_per_thread(work)) // panel_bytes
        count = balanced(panels, min(most, 1024 // width))
        for chunk, filters in {
            (count, work.filters),
            (count, ceil_div(work.filters, work.threads)),
            (balanced(panels, min(count, ceil_div(panels, work.threads))), work.filters),
        }:
            split = Split(
                (batch.target, 1, 1, panels, work.groups, work.filters),
                (1, 1, 1, chunk, 1, filters),
            )
            per_task = panels / split.counts[3]
            compute = per_task * costs.products(filters, work.channels, tile, costs.POINTWISE_FMA)
            compute = costs.streamed(
                compute, weight_bytes / split.counts[5], weight_bytes * work.groups, work
            )
            if work.weight_strides[2] > 1:  # each step along the channels takes a new cache line
                compute *= 1 + costs.SPILLED_ROWS * costs.spilled(weight_bytes, work.cpu.l1)
            staging = work.channels * (costs.PLANE + per_task * tile[1] * 2.5)
            cycles = split.tasks * (costs.TASK + staging + compute)
            schedule = costs.on_threads(cycles, split.tasks, work, chunk * panel_bytes)
            yield PointwisePlan(*schedule, work, split, tile)
