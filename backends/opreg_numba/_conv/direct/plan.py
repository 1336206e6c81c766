"""Plans the direct kernel, which runs the gather tile on a staged box of the source."""

import math
from collections.abc import Iterator

from opreg_numba._conv.common import costs
from opreg_numba._conv.common.correlation import Correlation, source_of, target_of
from opreg_numba._conv.common.panels import (
    Panels,
    group_chunks,
    packing_cycles,
    panels_of,
    term_cycles,
)
from opreg_numba._conv.common.plans import PanelPlan
from opreg_numba._micro.buffers import Buffer, Span, in_place, interleaved, planar
from opreg_numba._runtime.boxes import Split, run_boxes, shares
from opreg_numba._target.sizes import ceil_div

_BOX_PIXELS = (1, 12, 48, 96, 192, 384, 768)


def source_windows(
    work: Correlation, fields: list[tuple[int, int]], box: tuple[int, ...]
) -> list[Span]:
    return [
        Span(axis.step, low, (size - 1) * axis.step + length)
        for axis, (low, length), size in zip(work.axes, fields, box, strict=True)
    ]


def is_unpadded(work: Correlation, fields: list[tuple[int, int]]) -> bool:
    return all(
        low >= 0 and (axis.positions - 1) * axis.step + low + length <= axis.source
        for axis, (low, length) in zip(work.axes, fields, strict=True)
    )


def source_buffer(
    work: Correlation,
    panels: Panels,
    fields: list[tuple[int, int]],
    box: tuple[int, ...],
    groups: int,
) -> Buffer:
    """Lay out what a box of positions reads."""
    tensor, vectors = source_of(work), work.vectors
    windows, channels = source_windows(work, fields, box), groups * panels.channels
    is_inside = is_unpadded(work, fields)
    has_whole_vectors = panels.repeat == 1 and tensor.channels % panels.width == 0
    if tensor.channel_stride == 1 and is_inside and (has_whole_vectors or not panels.is_depthwise):
        return in_place(tensor, windows, channels)
    if panels.is_depthwise:
        return interleaved(
            tensor, windows, groups * panels.per_group * panels.width, vectors
        )._replace(channels=channels)
    if tensor.channel_stride != 1 and channels < 2 * vectors.lanes:
        return planar(tensor, windows, channels, vectors)
    return interleaved(tensor, windows, channels, vectors, align=False)


def _target_buffer(work: Correlation, panels: Panels, box: tuple[int, ...]) -> Buffer:
    tensor = target_of(work)
    windows = [
        Span(axis.period, 0, size * axis.period) for axis, size in zip(work.axes, box, strict=True)
    ]
    filters = tensor.channels if panels.is_depthwise else panels.filters
    is_exact = filters % panels.width == 0 and all(a.target % a.period == 0 for a in work.axes)
    if tensor.channel_stride == 1 and is_exact and not work.term.is_signed:
        return in_place(tensor, windows, panels.width)
    buffer = interleaved(tensor, windows, panels.width, work.vectors)
    return buffer._replace(channels=min(panels.width, panels.filters))


def candidates(work: Correlation, is_depthwise: bool = False) -> Iterator[PanelPlan]:
    itemsize, cpu, panels = work.vectors.itemsize, work.cpu, panels_of(work, is_depthwise)
    extents = tuple(axis.positions for axis in work.axes)
    fields = [axis.receptive_field() for axis in work.axes]
    depth = panels.depth * math.prod(sum(p.taps for p in axis.phases()) for axis in work.axes)
    panel_bytes, all_panels = depth * panels.width * itemsize, panels.groups * panels.per_group
    packing = 0.0 if work.is_bound else packing_cycles(work, panels, work.phase_count > 1)
    for box in run_boxes(extents, _BOX_PIXELS, work.threads):
        target = _target_buffer(work, panels, box)
        boxes = Split(extents, box).boxes
        packs_in_task = boxes == 1 and not work.is_bound
        rows = ceil_div(math.prod(extents), boxes)
        compute = work.phase_count * costs.products(
            rows, depth / work.phase_count, panels.tile, term_cycles(work, panels)
        )
        if not packs_in_task:
            compute = costs.streamed(compute, panel_bytes, panel_bytes * all_panels, work)
        storing = costs.copy(target, work.vectors)
        storing *= 1 + costs.SPILLED_SUMS * costs.spilled(target.size * itemsize, cpu.l1)
        for groups, count in shares(
            panels.groups, panels.per_group, boxes, work.threads, group_chunks(panels)
        ):
            split = Split((*extents, panels.groups, panels.per_group), (*box, groups, count))
            source = source_buffer(work, panels, fields, box, groups)
            staged_bytes = source.pixels * source.channels * panels.repeat * itemsize
            slowdown = 1 + costs.SPILLED_SOURCE * costs.spilled(staged_bytes, cpu.l2)
            staging = costs.copy(source, work.vectors, panels.repeat)
            cycles = split.tasks * (costs.TASK + staging)
            cycles += all_panels * (boxes * (costs.PANEL + compute * slowdown + storing) + packing)
            scratch = (source.size + target.size * (1 + work.term.is_signed)) * itemsize
            schedule = costs.on_threads(cycles, split.tasks, work, scratch)
            yield PanelPlan(*schedule, work, split, source, target, panels, packs_in_task)


def plan_direct(work: Correlation) -> PanelPlan:
    return costs.cheapest(candidates(work), work.workspace)


def least_cycles(work: Correlation, is_depthwise: bool = False) -> float:
    panels = panels_of(work, is_depthwise)
    terms = math.prod(a.positions * sum(p.taps for p in a.phases()) for a in work.axes)
    return terms * panels.depth * panels.groups * panels.per_group * panels.tile[1] * costs.FMA
