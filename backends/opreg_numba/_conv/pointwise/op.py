"""The pointwise kernel: weights are broadcast from where they lie, and pixels are packed."""

from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.pointwise.plan import PointwisePlan
from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, Words, loop, minimum, only_if
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import activate, activation_code
from opreg_numba._micro.gather_tile import TileVariant, tile_rows, unrolled
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._runtime.launch import operands_at
from opreg_numba._runtime.tasks import Digit, digits_of, share_of


class _Job(NamedTuple):
    digits: list[Digit]
    pixels: Size
    channels: Size
    filters: Size
    source_batch: Size
    target_batch: Size
    source_channel: Size
    target_filter: Size
    weight_group: Size
    weight_filter: Size
    weight_channel: Size
    has_bias: Size
    activation: Size
    staged: Size


@Routine
def _pointwise_task(variant: TileVariant, job: _Job, operands: Words, task: Int) -> None:
    source, weight, bias, target, memory = operands_at(operands, variant.vectors)
    share, lanes = share_of(job.digits, task), variant.vectors.lanes
    image, group, width = share.box[0], share.groups[0], variant.breadth * lanes
    source += image * job.source_batch + group * job.channels * job.source_channel
    target += image * job.target_batch + group * job.filters * job.target_filter
    staged = memory + job.staged

    def first_pixel(panel: Int) -> Int:
        """The last panel overlaps the one before, so that all are whole."""
        return minimum((share.box[3] + panel) * width, job.pixels - width)

    for channel in loop(job.channels):
        for panel in loop(share.amounts[3]):
            reader = source + (channel * job.source_channel + first_pixel(panel))
            writer = staged + (panel * job.channels + channel) * width
            for at in range(0, width, lanes):
                (writer + at).store((reader + at).load(lanes))
    # A few filters stay in the first cache and are written in order, while the panels stream by.
    for height, row in tile_rows(variant, share.panels[1] - share.panels[0]):
        filters = [share.panels[0] + row + index for index in range(height)]
        taps = [
            (weight + (group * job.weight_group + f * job.weight_filter)).pinned() for f in filters
        ]
        for panel in loop(share.amounts[3]):
            sums = _sums(variant, job, taps, staged + panel * job.channels * width)
            with only_if(job.has_bias > 0):
                for number, totals in zip(filters, sums, strict=True):
                    for total in totals:
                        total.value += (bias + (group * job.filters + number)).broadcast(lanes)
            activate(
                job.activation, variant.vectors, [total for totals in sums for total in totals]
            )
            writer = target + (filters[0] * job.target_filter + first_pixel(panel))
            for totals in sums:
                for index, total in enumerate(totals):
                    (writer + index * lanes).store(total.value)
                writer = (writer + job.target_filter).pinned()


def _sums(
    variant: TileVariant, job: _Job, taps: list[Pointer], panel: Pointer
) -> list[list[Variable[Vector]]]:
    lanes, zero = variant.vectors.lanes, Vector.full(0, variant.vectors)
    sums = [[Variable(zero) for _ in range(variant.breadth)] for _ in taps]
    for channel in unrolled(variant, len(taps), job.channels):
        values = [
            (panel + (channel * variant.breadth + at) * lanes).load(lanes)
            for at in range(variant.breadth)
        ]
        column = (channel * job.weight_channel).pinned()
        for tap, totals in zip(taps, sums, strict=True):
            factor = (tap + column).broadcast(lanes)
            for total, value in zip(totals, values, strict=True):
                total.value = total.value.plus_product(factor, value)
    return sums


class PointwiseOp(JobOp):
    def __init__(self, problem: Problem, plan: PointwisePlan) -> None:
        work, layout = plan.work, ScratchLayout(plan.work.vectors.itemsize)
        batch, _, _, x = work.axes
        staged = layout.reserve(
            plan.split.box[3] * work.channels * plan.tile[1] * work.vectors.lanes
        )
        record = _Job(
            digits=digits_of(plan.split, True),
            pixels=x.target,
            channels=work.channels,
            filters=work.filters,
            source_batch=batch.source_stride,
            target_batch=batch.target_stride,
            source_channel=work.source_channel_stride,
            target_filter=work.target_channel_stride,
            weight_group=work.weight_strides[0],
            weight_filter=work.weight_strides[1],
            weight_channel=work.weight_strides[2],
            has_bias="bias" in problem.inputs,
            activation=activation_code(problem),
            staged=staged,
        )
        task = _pointwise_task.compile(TileVariant(work.vectors, *plan.tile))
        self.adopt(Job(task, record, plan.split.tasks, plan.threads, layout.nbytes, plan.cycles))
