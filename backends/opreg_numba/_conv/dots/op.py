"""The dots kernel: a few pixels by a few filters at a time, with vectors along the channels."""

import itertools
from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.common.operands import LayerOp, Operands, job_of
from opreg_numba._conv.common.plans import TilePlan
from opreg_numba._conv.dots.plan import pixel_axis
from opreg_numba._jit.ir import Int, Mask, Pointer, Variable, Vector, loop, minimum, only_if
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.epilogue import Activation, Bias, activation_of, finish
from opreg_numba._micro.totals import SUM
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
from opreg_numba._target.types import Vectors


class _Variant(NamedTuple):
    vectors: Vectors
    pixels: int
    filters: int


class _Job(NamedTuple):
    digits: list[Digit]
    pixels: Size
    channels: Size
    filters: Size
    source_pixel: Size
    target_pixel: Size
    target_filter: Size
    activation: Activation


@Routine.light
def _dots_task(variant: _Variant, job: _Job, arrays: Operands, memory: Pointer, task: Int) -> None:
    """The last tile in each direction overlaps the one before."""
    share = share_of(job.digits, task)
    group, first_pixel = share.groups[0], share.box[3]
    for filter_ in loop(*share.panels, variant.filters):
        first = group * job.filters + minimum(filter_, job.filters - variant.filters)
        for pixel in loop(first_pixel, first_pixel + share.amounts[3], variant.pixels):
            _tile(variant, job, arrays, group, minimum(pixel, job.pixels - variant.pixels), first)


def _tile(
    variant: _Variant, job: _Job, arrays: Operands, group: Int, pixel: Int, first: Int
) -> None:
    pixels = [pixel + index for index in range(variant.pixels)]
    filters = [first + index for index in range(variant.filters)]
    source = arrays.source + group * job.channels
    dots = _dots(
        variant.vectors,
        [(source + each * job.source_pixel).pinned() for each in pixels],
        [(arrays.weight + each * job.channels).pinned() for each in filters],
        job.channels,
    )
    offsets = [p * job.target_pixel + f * job.target_filter for p in pixels for f in filters]
    finish(
        variant.vectors._replace(lanes=1),
        dots,
        arrays.target,
        lambda array: (array + offset for offset in offsets),
        job.activation,
        Bias(arrays.bias, lambda bias: [(bias + each).load(1) for each in filters] * len(pixels)),
        arrays.residual,
    )


def _dots(
    vectors: Vectors, rows: list[Pointer], columns: list[Pointer], count: Int
) -> list[Variable[Vector]]:
    """Return the dot product of each row with each column, in one lane."""
    lanes, whole = vectors.lanes, count - count % vectors.lanes
    sums = [Variable(Vector.full(0, vectors)) for _ in range(len(rows) * len(columns))]

    def add(at: Int, mask: Mask | None) -> None:
        left, right = ([(each + at).load(lanes, mask) for each in side] for side in (rows, columns))
        for total, (a, b) in zip(sums, itertools.product(left, right), strict=True):
            total.value = total.value.plus_product(a, b)

    for at in loop(0, whole, lanes):
        add(at, None)
    with only_if(whole < count):
        add(whole, Mask.first(count - whole, lanes))
    return [Variable(SUM.of_all_lanes(total.value)) for total in sums]


class DotsOp(LayerOp):
    def __init__(self, problem: Problem, plan: TilePlan) -> None:
        work, axis = plan.work, pixel_axis(plan.work)
        record = _Job(
            digits=digits_of(plan.split, False),
            pixels=axis.target,
            channels=work.channels,
            filters=work.filters,
            source_pixel=axis.source_stride,
            target_pixel=axis.target_stride,
            target_filter=work.target_channel_stride,
            activation=activation_of(problem, work.vectors._replace(lanes=1)),
        )
        task = _dots_task.compile(_Variant(work.outer, *plan.tile))
        self.adopt(job_of(task, record, plan, ScratchLayout(work.vectors.itemsize)))
