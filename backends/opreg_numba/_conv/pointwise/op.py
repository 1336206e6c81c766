"""The pointwise kernel: runs the pixel tile on a run of pixels, which it stages in panels."""

from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.common.operands import LayerOp, Operands, job_of
from opreg_numba._conv.common.planes import Planes, compute_planes, planes_of
from opreg_numba._conv.common.plans import TilePlan
from opreg_numba._jit.ir import Int, Pointer, minimum
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
from opreg_numba._target.types import Vectors


class _Job(NamedTuple):
    digits: list[Digit]
    planes: Planes
    pixels: Size
    source_batch: Size
    target_batch: Size
    width: Size
    staged: Size


@Routine.plain
def _pointwise_task(
    vectors: Vectors, job: _Job, arrays: Operands, memory: Pointer, task: Int
) -> None:
    share, product = share_of(job.digits, task), job.planes.product
    # The last panel overlaps the one before, so that all are whole.
    image, first = share.box[0], share.box[3] * job.width
    stop = minimum(first + share.amounts[3] * job.width, job.pixels)
    source = arrays.source + (image * job.source_batch + first)
    source += share.groups[0] * product.depth * product.source_term
    corner = image * job.target_batch + first
    compute_planes(job.planes, arrays, share, memory + job.staged, corner, stop - first, source)


class PointwiseOp(LayerOp):
    def __init__(self, problem: Problem, plan: TilePlan) -> None:
        work, layout = plan.work, ScratchLayout(plan.work.vectors.itemsize)
        (batch, _, _, x), width = work.axes, plan.tile[1] * work.vectors.lanes
        size = plan.split.box[3] * work.channels * width
        record = _Job(
            digits=digits_of(plan.split, True),
            planes=planes_of(problem, plan, work.weight_strides[2]),
            pixels=x.target,
            source_batch=batch.source_stride,
            target_batch=batch.target_stride,
            width=width,
            staged=layout.reserve(size),
        )
        task = _pointwise_task.compile(work.outer)
        self.adopt(job_of(task, record, plan, layout))
