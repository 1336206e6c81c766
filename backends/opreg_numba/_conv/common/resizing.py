"""Carries the decisions of a plan over to the same layer at other sizes, with no search.

Those sizes may be open, so they are compared only where that cannot be helped.
"""

import math
from collections.abc import Sequence
from typing import Any

from opreg.sizes import exceeds, largest, smallest
from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.estimate import Schedule
from opreg_numba._conv.common.plans import Plan
from opreg_numba._runtime.boxes import Split, balanced, run_box
from opreg_numba._target.sizes import ceil_div, round_up, times

_FEW_ROWS = 8  # a box this small may double


def is_alike(like: Correlation, work: Correlation) -> bool:
    """Say whether two forms of one layer have kept the same axes."""
    return all(
        (a.taps, a.stride, a.dilate, a.period, a.step)
        == (b.taps, b.stride, b.dilate, b.period, b.step)
        for a, b in zip(like.axes, work.axes, strict=True)
    )


def leaves_room(plan: Plan) -> bool:
    """Say whether a plan's memory is so far below the workspace that other sizes will fit too."""
    return 2 * plan.scratch_bytes <= plan.work.workspace


def power_within(size: int) -> int:
    """Round down to a power of two, by comparisons, which leave a size open."""
    power = 1
    while 2 * power <= size:
        power *= 2
    return power


def box_like(like: Plan, extents: Sequence[int]) -> tuple[int, ...]:
    """Return a box with about the sides of a plan's. Its rows may grow, as long ones pay."""
    *outer, columns = like.split.box
    grown = [
        side + side // 2 * (count == 1)
        for side, count in zip(outer, like.split.counts, strict=False)
    ]
    return (*map(balanced, extents, (*grown, columns + 3 * columns // 4)),)


def split_like(like: Plan, extents: Sequence[int], threads: int, tile_rows: int = 1) -> Split:
    """Cut positions into runs as large as a plan's, and share them out as evenly as it does."""
    groups, panels = like.split.extents[4:]
    chunk, part = like.split.sizes[4:]
    total, volume = math.prod(extents), round_up(math.prod(like.split.box), tile_rows)
    if like.split.boxes == 1:  # a second box would stream all the weights again
        volume += max(volume // 2, min(volume, _FEW_ROWS))
    shares_panels = threads > 1 and chunk == 1 and panels >= threads
    if threads > 1 and like.split.tasks % threads == 0 and like.split.tasks == like.split.boxes:
        count = ceil_div(total, volume)
        even = (
            round_up(count, threads)
            if not shares_panels
            else count + -count % threads * exceeds(count, 1)
        )
        row = extents[3] if extents[2] > 1 else 1
        volume = smallest(volume, round_up(ceil_div(total, even), row))
    boxes = Split((*extents,), run_box(extents, volume))
    if shares_panels and part == panels:  # unless there is a box for each thread
        part = ceil_div(panels, ceil_div(threads, boxes.boxes * groups))
    return Split((*extents, groups, panels), (*boxes.sizes, chunk, part))


def schedule_like(like: Plan, work: Correlation, tasks: Any) -> Schedule:
    """Scale a plan's time. Its memory stays about the same, as its boxes do."""
    per_output = like.cycles * like.threads / math.prod(like.work.outputs)
    cycles, threads = times(math.prod(work.outputs), per_output), work.threads
    if threads > 1:
        threads = largest(smallest(threads, tasks, cycles // int(work.costs.hand_off)), 1)
    return Schedule(cycles // threads, like.scratch_bytes, threads)
