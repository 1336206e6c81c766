"""The row kernel: depthwise layers, narrow groups and image filters. It packs no weights."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg_numba._conv.common.operands import Operands, job_of, like_target
from opreg_numba._conv.common.shortening import Shortener
from opreg_numba._conv.rows.plan import RowPlan
from opreg_numba._conv.rows.tile import RowVariant, StripList, Sweep, sweep
from opreg_numba._jit.ir import Int, Pointer, Vector, Words, call, either, loop, minimum, only_if
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.epilogue import activation_of
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._runtime.job import JobOp, ScratchLayout
from opreg_numba._runtime.tasks import Digit, digits_of, offsets, share_of, steps
from opreg_numba._target.types import Vectors


class _Job(NamedTuple):
    """What a task reads.

    Attributes:
        like_target: Stages a box of the residual, as the results are laid out.
        sweeps: The most sweeps along y: 1, unless each row is folded and swept on its own.
    """

    digits: list[Digit]
    sweep: Sweep
    sweeps: Size
    source: Region
    target: Region
    channels: Size
    filters: Size
    weight_group: Size
    weight_filter: Size
    staged: Size
    results: Size
    like_target: Region
    residual: Size


@Routine
def _row_task(vectors: Vectors, job: _Job, arrays: Operands, memory: Pointer, task: Int) -> None:
    source, target = arrays.source, arrays.target
    share = share_of(job.digits, task)
    groups, first_filter = (
        share.groups[1] - share.groups[0],
        share.groups[0] * job.filters + share.panels[0],
    )
    cursors = Words.on_stack([0, 0])
    with only_if(job.sweep.fetches > 0):
        following = share_of(job.digits, task + 1)
        for side, (region, tensor, count) in enumerate(
            [(job.source, source, job.channels), (job.target, target, job.filters)]
        ):
            first = tensor + following.groups[0] * count * region.channel_stride
            cursors[side] = staging.corner(region, following.box, first)
    source += share.groups[0] * job.channels * job.source.channel_stride
    target += first_filter * job.target.channel_stride
    staged = staging.stage(
        job.source, share.box, source, memory + job.staged, groups * job.channels, Words(memory)
    )
    results = staging.locate(job.target, share.box, target, memory + job.results)
    filters = groups * (share.panels[1] - share.panels[0])
    residual = arrays.residual.skip(first_filter * job.target.channel_stride)
    residual = staging.fetch(job.like_target, share.box, residual, memory + job.residual, filters)
    zero = Pointer.on_stack(1, vectors.element)
    zero.store(Vector.full(0, vectors._replace(lanes=1)))
    # A group's staged planes stay in the first cache while its filters pass over them.
    for group in loop(*share.groups):
        planes = staged + (group - share.groups[0]) * job.channels * job.source.channel_pitch
        for index in loop(*share.panels):
            number = group * job.filters + index
            plane = (number - first_filter) * job.target.channel_pitch
            _sweep_box(
                job,
                [*share.amounts[:2], minimum(share.amounts[2], job.sweeps)],
                planes,
                arrays.weight + (group * job.weight_group + index * job.weight_filter),
                either(arrays.bias.is_present(), arrays.bias + number, zero),
                residual.skip(plane),
                results + plane,
                cursors,
            )
    staging.move(job.target, share.box, target, results, filters)


def _sweep_box(
    job: _Job,
    counts: list[Int],
    source: Pointer,
    weight: Pointer,
    bias: Pointer,
    residual: Pointer,
    target: Pointer,
    cursors: Words,
) -> None:
    reading, writing = (
        [region.axes[axis] for axis in range(3)] for region in (job.source, job.target)
    )
    for image in loop(counts[0]):
        for sheet in loop(counts[1]):
            for line in loop(counts[2]):
                at = (image, sheet, line)
                reader = source + sum(
                    i * axis.scale * axis.pitch for i, axis in zip(at, reading, strict=True)
                )
                offset = sum(i * axis.pitch for i, axis in zip(at, writing, strict=True))
                ends = bias, residual.skip(offset), target + offset
                call(job.sweep.code, job.sweep, reader, weight, *ends, cursors)


def _runs(taps: int, length: int, first: int = 0) -> Iterator[tuple[int, NDArray[Any]]]:
    """Cut taps into runs of a length, and yield each length that occurs with its runs' starts."""
    whole = (taps - first) // length
    for size, starts in (
        (first, steps(1, 0)),
        (length, steps(whole, length, first)),
        ((taps - first) % length, steps(1, 0, first + whole * length)),
    ):
        if size and len(starts):
            yield size, starts


def _strip_starts(plan: RowPlan) -> Iterator[tuple[int, int, NDArray[Any], NDArray[Any]]]:
    """Yield a strip's taps down and across, with the y and x taps where such strips start."""
    tile, (_, _, y, x) = plan.tile, plan.work.axes
    length = tile.strips.lengths[0]
    if tile.is_folded:
        period = plan.work.vectors.lanes * x.step if length > 1 else 1
        for first in range(period):
            for down, starts in _runs(len(range(first, x.taps, period)), length):
                yield down, 1, steps(y.taps, 1), first + starts * period
        return
    # After an odd pad, it is the second tap that starts on an aligned element.
    lone = x.taps % tile.across if x.receptive_field()[0] % 2 else 0
    for down, y_taps in _runs(y.taps, length):
        for across, x_taps in _runs(x.taps, tile.across, lone):
            yield down, across, y_taps, x_taps


def _strip_lists(plan: RowPlan) -> dict[tuple[int, int], StripList]:
    work, found = plan.work, defaultdict(list)
    for down, across, *starts in _strip_starts(plan):
        in_source = [steps(work.channels, plan.source.channel_pitch)]
        in_weight = [steps(work.channels, work.weight_strides[2])]
        along = (steps(work.axes[1].taps, 1), *starts)
        for axis, taps, pitch in zip(work.axes[1:], along, plan.source.pitches[1:], strict=True):
            in_source.append(taps * abs(axis.dilate) * pitch)
            in_weight.append(
                (taps if axis.dilate > 0 else axis.taps - 1 - taps) * axis.weight_stride
            )
        found[down, across].append(np.stack([offsets(*in_source), offsets(*in_weight)], 1))
    tables = {kind: np.concatenate(found[kind]) for kind in sorted(found)}
    return {kind: StripList(table, len(table)) for kind, table in tables.items()}


def _sweep_of(problem: Problem, plan: RowPlan) -> Sweep:
    tile, (_, _, y, x), (_, _, rows, columns) = plan.tile, plan.work.axes, plan.split.box
    lanes, lists = plan.work.vectors.lanes, _strip_lists(plan)
    down, across = (axis.weight_stride * (1 if axis.dilate > 0 else -1) for axis in (y, x))
    source_row, target_row, grain = plan.source.pitches[2] * y.step, plan.target.pitches[2], 1
    if tile.is_folded:
        rows, columns, grain, down = columns, lanes, lanes, across * lanes * x.step
        source_row, target_row = x.step, 1
    return Sweep(
        code=sweep.compile(
            RowVariant(plan.work.vectors, tile.strips, tile.lane_stride, tuple(lists))
        ),
        rows=rows,
        columns=max(columns, lanes),
        grain=grain,
        source_row=source_row,
        target_row=target_row,
        lists=list(lists.values()),
        tap_down=down,
        tap_across=across,
        activation=activation_of(problem, plan.work.vectors),
        fetches=plan.fetches_ahead,
    )


class RowOp(JobOp):
    def __init__(self, problem: Problem, plan: RowPlan) -> None:
        work, layout = plan.work, ScratchLayout(plan.work.vectors.itemsize)
        lanes = work.vectors.lanes
        record = _Job(
            digits=digits_of(plan.split, work.source_channel_stride != 1, overlap=True),
            sweep=_sweep_of(problem, plan),
            sweeps=plan.split.box[2] if plan.tile.is_folded else 1,
            source=region_of(plan.source, work.vectors, True),
            target=region_of(plan.target, work.vectors, False),
            channels=work.channels,
            filters=work.filters,
            weight_group=work.weight_strides[0],
            weight_filter=work.weight_strides[1],
            # The data after the padding starts on a vector, so that it is stored aligned.
            staged=layout.reserve(plan.source.size + lanes) + plan.source.windows[3].offset % lanes,
            results=layout.reserve(plan.target.size),
            like_target=like_target(plan),
            residual=layout.reserve(plan.target.size * work.has_residual),
        )
        task = _row_task.compile(work.vectors)
        self.adopt(job_of(task, record, plan, layout))
        width = ("sweep", "rows" if plan.tile.is_folded else "columns")
        self._shortener = Shortener(problem, plan, self.job, plan.tile.strips.height * lanes, width)
        # Read in place, the channels lie a signal's length apart, and that is in the tables.
        self._has_fixed_length = work.channels > 1 and not plan.source.size

    def shortened(self, problem: Problem) -> Self | None:
        return None if self._has_fixed_length else self.with_job(self._shortener.job_for(problem))
