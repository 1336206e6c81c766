"""The pointwise kernel: weights are broadcast from where they lie, and pixels are packed."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.common.operands import Operands, job_of
from opreg_numba._conv.pointwise.plan import PointwisePlan
from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, loop, minimum
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, Bias, activation_of, finish
from opreg_numba._micro.gather_tile import TileVariant, tile_rows, unrolled
from opreg_numba._runtime.job import JobOp, ScratchLayout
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
    activation: Activation
    staged: Size


@Routine
def _pointwise_task(
    variant: TileVariant, job: _Job, arrays: Operands, memory: Pointer, task: Int
) -> None:
    share, lanes = share_of(job.digits, task), variant.vectors.lanes
    image, group, width = share.box[0], share.groups[0], variant.breadth * lanes
    source = arrays.source + image * job.source_batch + group * job.channels * job.source_channel
    first_output = image * job.target_batch + group * job.filters * job.target_filter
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
            (arrays.weight + (group * job.weight_group + f * job.weight_filter)).pinned()
            for f in filters
        ]
        for panel in loop(share.amounts[3]):
            sums = _sums(variant, job, taps, staged + panel * job.channels * width)
            corner = first_output + filters[0] * job.target_filter + first_pixel(panel)
            finish(
                variant.vectors,
                [total for totals in sums for total in totals],
                arrays.target,
                partial(_places, variant, job, corner),
                job.activation,
                Bias(arrays.bias, partial(_biases, variant, group * job.filters + filters[0])),
                arrays.residual,
            )


def _places(variant: TileVariant, job: _Job, corner: Int, array: Pointer) -> Iterator[Pointer]:
    """Yield where a tile's vectors lie in an array of the target's shape, filter by filter."""
    row = array + corner
    while True:
        yield from (row + index * variant.vectors.lanes for index in range(variant.breadth))
        row = (row + job.target_filter).pinned()


def _biases(variant: TileVariant, first_filter: Int, bias: Pointer) -> Iterator[Vector]:
    for row in count():
        yield from [
            (bias + (first_filter + row)).broadcast(variant.vectors.lanes)
        ] * variant.breadth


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
            activation=activation_of(problem, plan.work.vectors),
            staged=staged,
        )
        task = _pointwise_task.compile(TileVariant(work.vectors, *plan.tile))
        self.adopt(job_of(task, record, plan, layout))
