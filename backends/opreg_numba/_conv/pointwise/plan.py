"""Plans the pointwise kernel: tries each tile shape, and a few ways to share out the work.

Here a panel is a run of pixels as wide as the tile, and the split counts those on its x axis.
"""

from collections.abc import Iterator

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.plans import TilePlan
from opreg_numba._conv.common.resizing import schedule_like
from opreg_numba._runtime.boxes import Split, balanced
from opreg_numba._target.sizes import ceil_div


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


def candidates(work: Correlation) -> Iterator[TilePlan]:
    (batch, _, _, x), itemsize, lanes = work.axes, work.vectors.itemsize, work.vectors.lanes
    costs, weight_bytes = work.costs, work.filters * work.channels * itemsize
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
            extents = batch.target, 1, 1, panels, work.groups, work.filters
            split = Split(extents, (1, 1, 1, chunk, 1, filters))
            per_task, weight_share = panels / split.counts[3], weight_bytes / split.counts[5]
            rows = max(filters, tile[0])  # the tile that stages has the full height
            per_panel = estimate.products(rows, work.channels, tile, costs.pointwise_fma, work)
            footprint = weight_bytes * work.groups
            compute = estimate.streamed(per_task * per_panel, weight_share, footprint, work)
            if work.weight_strides[2] > 1:  # each step along the channels takes a new cache line
                compute *= 1 + costs.spilled_rows * estimate.spilled(weight_bytes, work.cpu.l1)
            staging = work.channels * (costs.plane + per_task * tile[1] * costs.plane_vector)
            cycles = split.tasks * (costs.task + staging + compute)
            schedule = estimate.on_threads(cycles, split.tasks, work, chunk * panel_bytes)
            yield TilePlan(*schedule, work, split, tile)


def resized(like: TilePlan, work: Correlation) -> TilePlan | None:
    (batch, _, _, x), width = work.axes, like.tile[1] * work.vectors.lanes
    if width > x.target:
        return None
    panels, (*_, chunk, _, filters) = ceil_div(x.target, width), like.split.sizes
    chunk += chunk // 2 * (like.split.counts[3] == 1)  # a second chunk would read all the weights
    extents = batch.target, 1, 1, panels, work.groups, work.filters
    split = Split(extents, (1, 1, 1, balanced(panels, chunk), 1, filters))
    return TilePlan(*schedule_like(like, work, split.tasks), work, split, like.tile)
