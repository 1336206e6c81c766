"""Plans the direct kernel: tries boxes of several sizes, and estimates each one's time."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import (
    Panels,
    group_chunks,
    is_heavy,
    is_ragged,
    longest_block,
    packing_cycles,
    panels_of,
    splits,
    term_cycles,
)
from opreg_numba._conv.common.plans import PanelPlan, cheapest
from opreg_numba._conv.common.resizing import schedule_like, split_like
from opreg_numba._micro.buffers import Buffer, Span, in_place, interleaved, planar
from opreg_numba._runtime.boxes import Split, run_box, run_boxes
from opreg_numba._target.sizes import STREAMS, ceil_div, round_up

BOX_PIXELS = (1, 12, 48, 96, 192, 384, 768)
# The outputs that a transform has in doubt are computed again in cells: see `doubts`.
CELL_POSITIONS = 24  # enough for a few gather tiles to share the staging and the weights of a box
MARKS = 2048  # the most words in a map of doubts
MAP_BYTES = 8 * (1 + MARKS)
MAX_STREAMED_ROWS = 8  # more are bound by their arithmetic


@dataclass
class DirectPlan(PanelPlan):
    """A plan of the direct kernel.

    Attributes:
        stream_height: Above 0 if so few rows use a heavy weight that it is read in several streams.
            It is the most rows of such a tile: a lone row spares compiling the other heights.
    """

    stream_height: int

    @property
    def may_narrow(self) -> bool:
        return _may_narrow(self.work, self.panels)

    @property
    def spare_size(self) -> int:
        return spare_size(self.work, self.panels, self.split.box, self.stream_height > 0)


def _may_narrow(work: Correlation, panels: Panels) -> bool:
    """Say whether the weight is kept in 16 bits if its values allow. No size of the data counts."""
    return is_heavy(work) and work.vectors.itemsize == 4 and not panels.is_depthwise


def spare_size(work: Correlation, panels: Panels, box: tuple[int, ...], is_streamed: bool) -> int:
    """Return the scratch for the streams' sums, or else for a widened block of a panel."""
    if is_streamed:
        return STREAMS * math.prod(box) * panels.width
    return longest_block(work, panels.width) * panels.width * _may_narrow(work, panels)


def source_buffer(
    work: Correlation, panels: Panels, box: tuple[int, ...], groups: int, may_be_planar: bool = True
) -> Buffer:
    """Choose how the gather tile reads a box: in place if it can, and otherwise from a copy."""
    tensor, vectors = work.source, work.vectors
    windows, channels = work.windows(box), groups * panels.channels
    has_whole_vectors = panels.repeat == 1 and tensor.channels % panels.width == 0
    is_readable = not (work.is_planar or work.narrow)
    if is_readable and (has_whole_vectors or not panels.is_depthwise) and work.is_unpadded:
        return in_place(tensor, windows, channels)
    if panels.is_depthwise:
        lanes = groups * panels.per_group * panels.width
        return interleaved(tensor, windows, channels, vectors, room=lanes)
    if work.is_planar and channels < 2 * vectors.lanes and may_be_planar:
        return planar(tensor, windows, channels, vectors)
    return interleaved(tensor, windows, channels, vectors, room=channels)


def target_buffer(work: Correlation, panels: Panels, box: tuple[int, ...]) -> Buffer:
    tensor, periods = work.target, work.periods
    windows = [Span(period, 0, size * period) for period, size in zip(periods, box, strict=True)]
    fits = work.cpu.has_masks or not is_ragged(work, panels)
    is_exact = fits and not any(map(operator.mod, tensor.sizes, periods))
    # The sums wait in the target between blocks of terms, and 16 bits would round them.
    is_one_block = panels.depth * work.taps <= longest_block(work, panels.width)
    may_round = not work.narrow or (is_one_block and not is_heavy(work))
    if tensor.channel_stride == 1 and is_exact and may_round and not work.term.is_signed:
        return in_place(tensor, windows, panels.width)
    room = round_up(panels.width, work.vectors.lanes)
    return interleaved(tensor, windows, min(panels.width, panels.filters), work.vectors, room)


def storing_cycles(work: Correlation, target: Buffer) -> float:
    """Estimate moving one panel's sums to the target."""
    spill = estimate.spilled(target.size * work.vectors.itemsize, work.cpu.l1)
    return estimate.copy(target, work) * (1 + work.costs.spilled_sums * spill)


def why_not_depthwise(work: Correlation) -> str | None:
    group_stride, filter_stride, _ = work.weight_strides
    if work.channels != 1:
        return f"{work.channels} channels in a group"
    is_even = work.filters == 1 or group_stride == work.filters * filter_stride
    return None if is_even else "a weight whose filters are interleaved"


def candidates(
    work: Correlation, is_depthwise: bool = False, only_box: tuple[int, ...] = ()
) -> Iterator[DirectPlan]:
    itemsize, costs, panels = work.vectors.itemsize, work.costs, panels_of(work, is_depthwise)
    extents, phases, per_term = work.positions, work.phase_count, term_cycles(work, panels)
    depth = panels.depth * math.prod(sum(p.taps for p in axis.phases()) for axis in work.axes)
    panel_bytes = depth * panels.width * itemsize
    packing = 0.0 if work.is_bound else packing_cycles(work, panels, phases > 1)
    chunks, is_dense = group_chunks(panels), phases == 1 and not (is_depthwise or only_box)
    is_streamed = is_dense and is_heavy(work) and math.prod(extents) <= MAX_STREAMED_ROWS
    height = (panels.tile[0] if math.prod(extents) > 1 else 1) * is_streamed
    source_bytes = math.prod(work.source.sizes) * work.source.channels * itemsize
    for box in [only_box] if only_box else run_boxes(extents, BOX_PIXELS, work.threads):
        target, boxes = target_buffer(work, panels, box), Split(extents, box).boxes
        # Packing ahead takes a job of its own, which a small weight does not repay.
        repacking, ahead = (boxes - 1) * panels.total * packing, 2 * costs.numpy_calls
        packs_in_task = repacking < ahead and not work.is_bound
        rows = ceil_div(math.prod(extents), boxes)
        compute = phases * estimate.products(rows, depth / phases, panels.tile, per_term, work)
        if not packs_in_task:
            compute = estimate.streamed(compute, panel_bytes, panel_bytes * panels.total, work)
        storing, spare = storing_cycles(work, target), spare_size(work, panels, box, is_streamed)
        for split in splits(work, panels, Split(extents, box), chunks):
            source = source_buffer(work, panels, box, split.sizes[4])
            staged_bytes = source.pixels * source.channels * panels.repeat * itemsize
            slowdown = 1 + costs.spilled_source * estimate.spilled(staged_bytes, work.cpu.l2)
            per_panel = costs.panel + compute * slowdown + storing
            tasks = split.tasks
            cycles = tasks * (costs.task + estimate.copy(source, work, panels.repeat))
            cycles += panels.total * (boxes * per_panel + packing)
            if is_depthwise and not source.size:  # with so few terms, it waits for the source
                cycles += estimate.transfer(source_bytes, source_bytes, work)
            cycles += 0 if work.is_bound else min(repacking, ahead)
            cycles += estimate.first_filled(source.size * itemsize, work)
            scratch = (source.size + target.size * (1 + work.term.is_signed) + spare) * itemsize
            schedule = estimate.on_threads(cycles, tasks, work, scratch)
            buffers = source, target
            yield DirectPlan(*schedule, work, split, *buffers, panels, packs_in_task, height)


def resized(like: DirectPlan, work: Correlation) -> DirectPlan:
    split, panels = split_like(like, work.positions, work.threads), like.panels
    source = source_buffer(work, panels, split.box, split.sizes[4])
    target = target_buffer(work, panels, split.box)
    schedule = schedule_like(like, work, split.tasks)
    choices = panels, like.packs_in_task, like.stream_height
    return DirectPlan(*schedule, work, split, source, target, *choices)


def cells_of(work: Correlation) -> Split:
    return Split(work.positions, run_box(work.positions, CELL_POSITIONS))


def plan_direct(work: Correlation) -> DirectPlan:
    return cheapest(candidates(work), work.workspace)


def plan_by_cell(work: Correlation) -> DirectPlan:
    """Plan with the cells of a map of doubts for boxes."""
    return cheapest(candidates(work, only_box=cells_of(work).box), work.workspace)


def least_summing(work: Correlation, is_depthwise: bool = False) -> float:
    """Return a lower bound on the arithmetic alone, however its loops are ordered."""
    panels = panels_of(work, is_depthwise)
    terms = math.prod(a.positions * sum(p.taps for p in a.phases()) for a in work.axes)
    per_term = min(work.costs.fma, term_cycles(work, panels))
    return terms * panels.depth * panels.total * panels.tile[1] * per_term


def least_cycles(work: Correlation, is_depthwise: bool = False) -> float:
    panels, costs = panels_of(work, is_depthwise), work.costs
    per_row = costs.tile / panels.tile[0] + panels.tile[1] * costs.tile_vector
    packing = 0.0 if work.is_bound else packing_cycles(work, panels, work.phase_count > 1)
    per_panel = math.prod(work.outputs) * per_row + packing
    storing = estimate.least_copy(work.target, work) * (work.target_channel_stride != 1)
    return least_summing(work, is_depthwise) + panels.total * per_panel + storing
