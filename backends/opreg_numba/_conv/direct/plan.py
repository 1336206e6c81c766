"""Plans the direct kernel: tries boxes of several sizes, and estimates each one's time."""

import math
from collections.abc import Iterator

from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.cells import cells_of
from opreg_numba._conv.common.correlation import Correlation, target_of
from opreg_numba._conv.common.panels import (
    Panels,
    group_chunks,
    is_ragged,
    packing_cycles,
    panels_of,
    term_cycles,
)
from opreg_numba._conv.common.plans import PanelPlan, cheapest
from opreg_numba._conv.common.sources import source_buffer
from opreg_numba._micro.buffers import Buffer, Span, in_place, interleaved
from opreg_numba._runtime.boxes import Split, run_boxes, shares
from opreg_numba._target.sizes import ceil_div

BOX_PIXELS = (1, 12, 48, 96, 192, 384, 768)


def target_buffer(work: Correlation, panels: Panels, box: tuple[int, ...]) -> Buffer:
    tensor = target_of(work)
    windows = [
        Span(axis.period, 0, size * axis.period) for axis, size in zip(work.axes, box, strict=True)
    ]
    fits = work.cpu.has_masks or not is_ragged(work, panels)
    is_exact = fits and all(axis.target % axis.period == 0 for axis in work.axes)
    if tensor.channel_stride == 1 and is_exact and not work.term.is_signed:
        return in_place(tensor, windows, panels.width)
    buffer = interleaved(tensor, windows, panels.width, work.vectors)
    return buffer._replace(channels=min(panels.width, panels.filters))


def why_not_depthwise(work: Correlation) -> str | None:
    group_stride, filter_stride, _ = work.weight_strides
    if work.channels != 1:
        return f"{work.channels} channels in a group"
    is_even = work.filters == 1 or group_stride == work.filters * filter_stride
    return None if is_even else "a weight whose filters are interleaved"


def candidates(
    work: Correlation, is_depthwise: bool = False, only_box: tuple[int, ...] = ()
) -> Iterator[PanelPlan]:
    itemsize, cpu, panels = work.vectors.itemsize, work.cpu, panels_of(work, is_depthwise)
    extents = tuple(axis.positions for axis in work.axes)
    fields = [axis.receptive_field() for axis in work.axes]
    depth = panels.depth * math.prod(sum(p.taps for p in axis.phases()) for axis in work.axes)
    panel_bytes, all_panels = depth * panels.width * itemsize, panels.groups * panels.per_group
    packing = 0.0 if work.is_bound else packing_cycles(work, panels, work.phase_count > 1)
    for box in [only_box] if only_box else run_boxes(extents, BOX_PIXELS, work.threads):
        target = target_buffer(work, panels, box)
        boxes = Split(extents, box).boxes
        packs_in_task = boxes == 1 and not work.is_bound
        rows = ceil_div(math.prod(extents), boxes)
        compute = work.phase_count * estimate.products(
            rows, depth / work.phase_count, panels.tile, term_cycles(work, panels), work
        )
        if not packs_in_task:
            compute = estimate.streamed(compute, panel_bytes, panel_bytes * all_panels, work)
        storing = estimate.copy(target, work)
        storing *= 1 + work.costs.spilled_sums * estimate.spilled(target.size * itemsize, cpu.l1)
        for groups, count in shares(
            panels.groups, panels.per_group, boxes, work.threads, group_chunks(panels)
        ):
            split = Split((*extents, panels.groups, panels.per_group), (*box, groups, count))
            source = source_buffer(work, panels, fields, box, groups)
            staged_bytes = source.pixels * source.channels * panels.repeat * itemsize
            slowdown = 1 + work.costs.spilled_source * estimate.spilled(staged_bytes, cpu.l2)
            staging = estimate.copy(source, work, panels.repeat)
            cycles = split.tasks * (work.costs.task + staging)
            cycles += all_panels * (
                boxes * (work.costs.panel + compute * slowdown + storing) + packing
            )
            scratch = (source.size + target.size * (1 + work.term.is_signed)) * itemsize
            schedule = estimate.on_threads(cycles, split.tasks, work, scratch)
            yield PanelPlan(*schedule, work, split, source, target, panels, packs_in_task)


def plan_direct(work: Correlation) -> PanelPlan:
    return cheapest(candidates(work), work.workspace)


def plan_by_cell(work: Correlation, mapped: Correlation) -> PanelPlan:
    """Plan with the cells of a map of doubts for boxes. `mapped` may be a longer signal."""
    return cheapest(candidates(work, only_box=cells_of(mapped).box), work.workspace)


def least_cycles(work: Correlation, is_depthwise: bool = False) -> float:
    panels = panels_of(work, is_depthwise)
    terms = math.prod(a.positions * sum(p.taps for p in a.phases()) for a in work.axes)
    per_term = min(work.costs.fma, term_cycles(work, panels))
    return terms * panels.depth * panels.groups * panels.per_group * panels.tile[1] * per_term
