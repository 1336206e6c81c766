"""Plans the split kernel: tries boxes of several sizes, and estimates each one's time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opreg_numba._conv.common import estimate, lines
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.lines import Lining
from opreg_numba._conv.common.panels import is_heavy, packing_cycles, splits
from opreg_numba._conv.common.resizing import schedule_like, split_like
from opreg_numba._conv.direct import plan as direct
from opreg_numba._conv.direct.plan import DirectPlan, spare_size, target_buffer
from opreg_numba._runtime.boxes import Split
from opreg_numba._runtime.scratch import THREAD_OVERHEAD_BYTES
from opreg_numba._target.amx import MARKS, TERMS, WIDTH
from opreg_numba._target.sizes import CACHE_LINE, ceil_div
from opreg_numba._target.types import BFLOAT16

_STEP_BYTES = 2 * TERMS * WIDTH  # of one part of a panel
# Among a few outputs, the largest may be small by chance, and the bound on the error follows it.
_MIN_OUTPUTS = 24
# Two preferences, not times. The split must gain so many cycles to be worth its error. And for a
# few rows it is as fast as the direct kernel, but bids less, to spare a second copy of the weight.
_LEAST_GAIN, _STREAMED_SHARE = 2000, 0.9


@dataclass
class SplitPlan(DirectPlan):
    """A plan that the plain tile can run too."""

    lining: Lining


def parts_of(work: Correlation) -> int:
    return 1 if work.narrow == BFLOAT16 else 2


def _pace(work: Correlation) -> lines.Pace:
    """A step is bound by its loads, and one product has half as many as three."""
    return lines.Pace(work.costs.matrix_step * parts_of(work) / 2, work.costs.matrix_block)


def why_unsplit(work: Correlation, outputs: int) -> str | None:
    if work.vectors.itemsize != 4:
        return work.vectors.element.name
    if not work.channels:
        return "no channels"
    return f"fewer than {_MIN_OUTPUTS} outputs" if outputs < _MIN_OUTPUTS else None


def why_unsupported(work: Correlation) -> str | None:
    outputs = math.prod(work.outputs) * work.groups * work.filters
    return why_unsplit(work, outputs) or lines.why_too_many(work)


def _packing(work: Correlation, lining: Lining) -> float:
    if work.is_bound:
        return 0.0
    splitting = lining.steps(work) * WIDTH * work.costs.split_line
    return packing_cycles(work, lines.panels_of(work), work.phase_count > 1) + splitting


def is_heavy_product(work: Correlation) -> bool:
    """Say whether a weight is one large matrix, which many rows would take to AMX."""
    is_product = work.groups == work.taps == work.phase_count == 1
    return is_product and is_heavy(work) and min(work.channels, work.filters) >= WIDTH


def _is_streamed(work: Correlation) -> bool:
    return is_heavy_product(work) and math.prod(work.positions) <= direct.MAX_STREAMED_ROWS


def _streamed(work: Correlation) -> SplitPlan:
    like, panels, lining = (
        direct.plan_direct(work),
        lines.panels_of(work),
        lines.lining_of(work, TERMS),
    )
    box, threads = work.positions, like.threads
    split = Split((*box, 1, panels.total), (*box, 1, ceil_div(panels.total, threads)))
    source, target = (
        lines.source_buffer(work, lining, box, not work.narrow),
        target_buffer(work, panels, box),
    )
    words = source.size + target.size + spare_size(work, panels, box, True)
    scratch = 4 * words + lining.size(box) * parts_of(work) * CACHE_LINE + THREAD_OVERHEAD_BYTES
    schedule = like.cycles * _STREAMED_SHARE, scratch * threads + 8 * MARKS, threads
    height = panels.tile[0] if math.prod(box) > 1 else 1
    return SplitPlan(*schedule, work, split, source, target, panels, False, height, lining)


def candidates(work: Correlation) -> Iterator[SplitPlan]:
    if _is_streamed(work):
        yield _streamed(work)
        return
    costs, panels, lining = work.costs, lines.panels_of(work), lines.lining_of(work, TERMS)
    parts, packing = parts_of(work), _packing(work, lining)
    panel_bytes = lining.steps(work) * parts * _STEP_BYTES
    plain_bytes = work.channels * work.taps * WIDTH * 4
    for boxes in lines.boxes_of(work, lining):
        source = lines.source_buffer(work, lining, boxes.box, not work.narrow)
        target, count = target_buffer(work, panels, boxes.box), lining.size(boxes.box)
        per_task = costs.task + estimate.copy(source, work) + count * costs.split_line
        lines_bytes = count * parts * CACHE_LINE
        compute = lines.products(work, lining, boxes, _pace(work))
        for packs_in_task in (False,) if work.is_bound else (True, False):
            footprint = panel_bytes * (1 if packs_in_task else panels.total)
            per_panel = lines.streamed(work, compute, lines_bytes, panel_bytes, footprint)
            per_panel += costs.panel + estimate.copy(target, work)
            writing = 0.0 if work.is_bound else estimate.written(panel_bytes, footprint, work)
            preparing = (packing + writing) * (boxes.boxes if packs_in_task else 1)
            scratch = 4 * (source.size + target.size + spare_size(work, panels, boxes.box, False))
            scratch += lines_bytes
            scratch += (panel_bytes * packs_in_task + plain_bytes) * (not work.is_bound)
            # What pads the steps is beyond the one copy of the weight that is free.
            shared = (
                (panel_bytes - plain_bytes) * panels.total * (not (work.is_bound or packs_in_task))
            )
            for split in splits(work, panels, boxes, (1,)):
                cycles = (
                    _LEAST_GAIN
                    + split.tasks * per_task
                    + panels.total * (boxes.boxes * per_panel + preparing)
                )
                schedule = estimate.on_threads(
                    cycles, split.tasks, work, scratch, shared + 8 * MARKS
                )
                buffers = source, target
                yield SplitPlan(*schedule, work, split, *buffers, panels, packs_in_task, 0, lining)


def resized(like: SplitPlan, work: Correlation) -> SplitPlan:
    lining = lines.lining_of(work, TERMS)
    split = lines.in_whole_registers(split_like(like, work.positions, work.threads))
    source = lines.source_buffer(work, lining, split.box, not work.narrow)
    target = target_buffer(work, like.panels, split.box)
    schedule = schedule_like(like, work, split.tasks)
    like = replace(like, **schedule._asdict(), lining=lining)
    return replace(like, work=work, split=split, source=source, target=target)


def least_cycles(work: Correlation) -> float:
    if _is_streamed(work):
        return direct.least_cycles(work) * _STREAMED_SHARE / 2  # its threads' hand-off is cut too
    lining = lines.lining_of(work, TERMS)
    splitting = math.prod(work.positions) * work.groups * lining.planes * work.costs.split_line
    packing = _packing(work, lining) * lines.panels_of(work).total
    return lines.least_products(work, lining, _pace(work)) + splitting + packing
