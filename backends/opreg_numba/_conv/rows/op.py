"""The row kernel: depthwise layers, narrow groups and image filters. It packs no weights."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opreg import Problem
from opreg.sizes import largest
from opreg_numba._conv.common.operands import LayerOp, Operands, job_of, like_target
from opreg_numba._conv.rows.plan import RowPlan
from opreg_numba._conv.rows.tile import Edge, Planes, RowVariant, StripList, Sweep, sweep
from opreg_numba._jit.ir import Int, Pointer, Words, call, minimum, only_if
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.copies import nest
from opreg_numba._micro.epilogue import activation_of
from opreg_numba._micro.lookahead import cursors_at
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tables import offsets, scaled, side_by_side, steps
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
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
    staged: Size
    results: Size
    like_target: Region
    residual: Size


@Routine.plain
def _row_task(vectors: Vectors, job: _Job, arrays: Operands, memory: Pointer, task: Int) -> None:
    share, source, target = share_of(job.digits, task), arrays.source, arrays.target
    groups = share.groups[1] - share.groups[0]
    first_filter = share.groups[0] * job.filters + share.panels[0]
    filters = groups * (share.panels[1] - share.panels[0])
    written = math.prod(share.amounts[:4], start=filters)
    read = written * job.sweep.y.step * job.sweep.x.step
    cursors = cursors_at(vectors, (0, read), (0, written))
    with only_if(job.sweep.fetches > 0):
        following = share_of(job.digits, task + 1)
        sides = (job.source, source, job.channels), (job.target, target, job.filters)
        for side, (region, tensor, count) in enumerate(sides):
            first = tensor + following.groups[0] * count * region.channel_stride
            cursors[2 * side] = staging.corner(region, following.box, first)
    source += share.groups[0] * job.channels * job.source.channel_stride
    target += first_filter * job.target.channel_stride
    staged = staging.stage(
        job.source, share.box, source, memory + job.staged, groups * job.channels, Words(memory)
    )
    results = staging.locate(job.target, share.box, target, memory + job.results)
    residual = arrays.residual.skip(first_filter * job.target.channel_stride)
    residual = staging.fetch(job.like_target, share.box, residual, memory + job.residual, filters)
    weight = arrays.weight + share.groups[0] * job.sweep.weight_group
    weight += share.panels[0] * job.sweep.weight_filter
    planes = Planes(
        top=share.box[2],
        left=share.box[3],
        groups=groups,
        filters=share.panels[1] - share.panels[0],
        source_group=job.channels * job.source.channel_pitch,
        target_plane=job.target.channel_pitch,
    )
    reading = [job.source.axes[axis] for axis in range(3)]
    writing = [job.target.axes[axis] for axis in range(3)]
    for at in nest([*share.amounts[:2], minimum(share.amounts[2], job.sweeps)], [0, 1, 2], {}):
        reader = staged + sum(at[i] * axis.scale * axis.pitch for i, axis in enumerate(reading))
        offset = sum(at[i] * axis.pitch for i, axis in enumerate(writing))
        ends = arrays.bias.skip(first_filter), residual.skip(offset), results + offset
        call(job.sweep.code, job.sweep, Words.on_stack(planes), reader, weight, *ends, cursors)
    staging.move(job.target, share.box, target, results, filters)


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
    shared = min(tile.across, plan.lane_stride)
    lone = x.taps % shared if x.receptive_field()[0] % 2 else 0
    for down, y_taps in _runs(y.taps, length):
        for across, x_taps in _runs(x.taps, shared, lone):
            yield down, across, y_taps, x_taps


def _in_row(plan: RowPlan, pixels: NDArray[Any]) -> Any:
    """Return where these pixels of the first output's window lie in a row of the source."""
    source = plan.source
    if source.phases == 1:
        return scaled(pixels, source.pitches[3])
    lead = int(plan.work.axes[3].receptive_field()[0] % source.phases)
    places = (divmod(lead + pixel, source.phases) for pixel in pixels.tolist())
    return tuple(at + phase * (source.channel_pitch // source.phases) for at, phase in places)


def _strip_lists(plan: RowPlan) -> dict[tuple[int, int], StripList]:
    work, found = plan.work, defaultdict(list)
    pitches = plan.source.channel_pitch, *plan.source.pitches[1:3]
    for down, across, *starts in _strip_starts(plan):
        along = (steps(work.channels, 1), steps(work.axes[1].taps, 1), *starts)
        pixels, in_weight = [along[0]], [along[0] * work.weight_strides[2]]
        for axis, taps in zip(work.axes[1:], along[1:], strict=True):
            pixels.append(taps * abs(axis.dilate))
            in_order = taps if axis.dilate > 0 else axis.taps - 1 - taps
            in_weight.append(in_order * axis.weight_stride)
        in_source = offsets(*map(scaled, pixels[:3], pitches), _in_row(plan, pixels[3]))
        columns = [in_source, offsets(*in_weight)]
        for number in (2, 3):
            columns.append(offsets(*(each * (at == number) for at, each in enumerate(pixels))))
        found[down, across].append(columns)
    return {kind: StripList(*side_by_side(found[kind])) for kind in sorted(found)}


def _sweep_of(problem: Problem, plan: RowPlan) -> Sweep:
    tile, (_, _, y, x), (_, _, rows, columns) = plan.tile, plan.work.axes, plan.split.box
    lanes, lists = plan.work.vectors.lanes, _strip_lists(plan)
    down, across = (axis.weight_stride * (1 if axis.dilate > 0 else -1) for axis in (y, x))
    source_row, target_row, grain = plan.source.pitches[2] * y.step, plan.target.pitches[2], 1
    if tile.is_folded:
        rows, columns, grain, down = columns, lanes, lanes, across * lanes * x.step
        source_row, target_row = plan.lane_stride, 1
    vectors, kinds = plan.work.vectors, tuple(lists)
    variant = RowVariant(vectors, tile.strips, x.step, plan.lane_stride, kinds, plan.is_masked)
    return Sweep(
        code=sweep.compile(variant),
        rows=rows,
        columns=columns if plan.is_masked else largest(columns, lanes),
        grain=grain,
        source_row=source_row,
        target_row=target_row,
        lists=list(lists.values()),
        weight_group=plan.work.weight_strides[0],
        weight_filter=plan.work.weight_strides[1],
        tap_down=down,
        tap_across=across,
        activation=activation_of(problem, plan.work.vectors),
        fetches=plan.fetches_ahead,
        y=Edge(y.source, y.step, y.receptive_field()[0]),
        x=Edge(x.source, x.step, x.receptive_field()[0]),
    )


class RowOp(LayerOp):
    def __init__(self, problem: Problem, plan: RowPlan) -> None:
        work, layout = plan.work, ScratchLayout(plan.work.vectors.itemsize)
        lanes, left = work.vectors.lanes, plan.source.windows[3].offset // plan.source.phases
        record = _Job(
            digits=digits_of(plan.split, work.is_planar, overlap=True),
            sweep=_sweep_of(problem, plan),
            sweeps=plan.split.box[2] if plan.tile.is_folded else 1,
            source=region_of(plan.source, work.vectors, True),
            target=region_of(plan.target, work.vectors, False),
            channels=work.channels,
            filters=work.filters,
            # The data after the padding starts on a vector, so that it is stored aligned.
            staged=layout.reserve(plan.source.size + lanes) + left % lanes,
            results=layout.reserve(plan.target.size),
            like_target=like_target(plan, work.vectors),
            residual=layout.reserve(plan.target.size * work.has_residual),
        )
        self.adopt(job_of(_row_task.compile(work.outer), record, plan, layout))
