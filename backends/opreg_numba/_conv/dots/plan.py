"""Plans the dots kernel: the shape of its tile, and the share of each task."""

import math
from collections.abc import Iterator

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Axis, Correlation
from opreg_numba._conv.common.panels import is_heavy
from opreg_numba._conv.common.plans import TilePlan
from opreg_numba._conv.common.resizing import schedule_like
from opreg_numba._runtime.boxes import Split, balanced
from opreg_numba._target.sizes import ceil_div, round_up

# (pixels, filters). Eight sums in flight keep the multipliers busy, and fit any CPU's registers.
_TILES = ((1, 1), (1, 8), (2, 4), (4, 2), (8, 1))
# A bound weight of many filters is packed as soon as a call has several rows, as a decoder's prompt
# does. A heavy one streams as fast in that form, so it should not be kept in a second for one row.
_FEW_FILTERS = 64


def pixel_axis(work: Correlation) -> Axis:
    """Return the one axis that has all the pixels. The split counts them on its x axis."""
    return max(work.axes, key=lambda axis: axis.target)


def why_unsupported(work: Correlation) -> str | None:
    pixels = math.prod(work.outputs)
    if not all(axis.is_pointwise for axis in work.axes):
        return "a larger kernel, a stride or a pad"
    if work.is_planar or pixels != pixel_axis(work).target:
        return "channels first"
    return None if work.channels else "no channels"


def _dot_cycles(work: Correlation, tile: tuple[int, int]) -> float:
    """Estimate one output: its products, and then the sum across its lanes."""
    costs, sums, lanes = work.costs, math.prod(tile), work.vectors.lanes
    per_step = max(sums * costs.fma, sum(tile) * costs.unaligned_load, costs.fma_latency) / sums
    return ceil_div(work.channels, lanes) * per_step + lanes.bit_length() * costs.fma


def least_cycles(work: Correlation) -> float:
    outputs = pixel_axis(work).target * work.groups * work.filters
    return outputs * min(_dot_cycles(work, tile) for tile in _TILES)


def _split(work: Correlation, tile: tuple[int, int]) -> Split:
    """A task's pixels stay in the first cache while a few filters at a time pass over them."""
    pixels, row_bytes = pixel_axis(work).target, work.channels * work.vectors.itemsize
    box = round_up(balanced(pixels, work.cpu.l1 // 2 // row_bytes), tile[0])
    filters = round_up(balanced(work.filters, work.cpu.l2 // 4 // row_bytes), tile[1])
    return Split((1, 1, 1, pixels, work.groups, work.filters), (1, 1, 1, box, 1, filters))


def resized(like: TilePlan, work: Correlation) -> TilePlan | None:
    if like.tile[0] > pixel_axis(work).target:
        return None
    split = _split(work, like.tile)
    return TilePlan(*schedule_like(like, work, split.tasks), work, split, like.tile)


def candidates(work: Correlation) -> Iterator[TilePlan]:
    pixels, row_bytes = pixel_axis(work).target, work.channels * work.vectors.itemsize
    for tile in _TILES:
        if tile[0] > pixels or tile[1] > work.filters:
            continue
        split = _split(work, tile)
        outputs = round_up(pixels, tile[0]) * round_up(work.filters, tile[1]) * work.groups
        weight_bytes = work.groups * work.filters * row_bytes
        summing = outputs * _dot_cycles(work, tile)
        summing = estimate.streamed(summing, weight_bytes * split.counts[3], weight_bytes, work)
        cycles = summing + split.tasks * work.costs.task
        if is_heavy(work) and work.filters > _FEW_FILTERS:
            cycles *= 2
        yield TilePlan(*estimate.on_threads(cycles, split.tasks, work, 0), work, split, tile)
