"""Plans the pointwise kernel: tries each tile shape, and a few ways to share out the work."""

from collections.abc import Iterator
from dataclasses import dataclass

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.plans import Plan
from opreg_numba._runtime.boxes import Split, balanced
from opreg_numba._target.sizes import ceil_div


@dataclass
class PointwisePlan(Plan):
    """Here a panel is a run of pixels. The split counts them on its x axis, and filters last."""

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
    return vectors * work.groups * work.filters * work.channels * work.costs.pointwise_fma


def candidates(work: Correlation) -> Iterator[PointwisePlan]:
    (batch, _, _, x), itemsize, lanes = work.axes, work.vectors.itemsize, work.vectors.lanes
    weight_bytes = work.filters * work.channels * itemsize
    for tile in work.cpu.gather_tiles:
        width = tile[1] * lanes
        if width > x.target:
            continue
        panels, panel_bytes = ceil_div(x.target, width), max(work.channels, 1) * width * itemsize
        most = min(work.cpu.l2 // 4, estimate.workspace_per_thread(work)) // panel_bytes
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
            compute = per_task * estimate.products(
                filters, work.channels, tile, work.costs.pointwise_fma, work
            )
            compute = estimate.streamed(
                compute, weight_bytes / split.counts[5], weight_bytes * work.groups, work
            )
            if work.weight_strides[2] > 1:  # each step along the channels takes a new cache line
                compute *= 1 + work.costs.spilled_rows * estimate.spilled(weight_bytes, work.cpu.l1)
            staging = work.channels * (
                work.costs.plane + per_task * tile[1] * work.costs.plane_vector
            )
            cycles = split.tasks * (work.costs.task + staging + compute)
            schedule = estimate.on_threads(cycles, split.tasks, work, chunk * panel_bytes)
            yield PointwisePlan(*schedule, work, split, tile)
