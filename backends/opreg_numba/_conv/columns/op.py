"""The columns kernel: stages a box, spells out its windows, and runs the pixel tile on them."""

from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.columns.plan import MAX_SHUFFLED_STRIDE, ColumnsPlan
from opreg_numba._conv.common.operands import LayerOp, Operands, job_of
from opreg_numba._conv.common.planes import Planes, compute_planes, planes_of
from opreg_numba._conv.common.tables import terms_of
from opreg_numba._jit.ir import Int, Pointer, Words, loop
from opreg_numba._jit.records import Size, Table
from opreg_numba._jit.routine import Routine
from opreg_numba._micro import staging
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._runtime.job import ScratchLayout
from opreg_numba._runtime.tasks import Digit, digits_of, share_of
from opreg_numba._target.types import Vectors


class _Variant(NamedTuple):
    """`stride` is that along x, or 0 for one that is too large to shuffle."""

    vectors: Vectors
    stride: int


class _Job(NamedTuple):
    """What a task reads.

    Attributes:
        terms: Where each term of the first pixel's window lies in the staged source.
        row_step, column_step: How far that moves from one output to the next.
        staged, spelt: Where in scratch the source and the windows lie.
    """

    digits: list[Digit]
    planes: Planes
    source: Region
    channels: Size
    terms: Table
    row_step: Size
    column_step: Size
    target_strides: Table
    staged: Size
    spelt: Size


@Routine
def _columns_task(
    variant: _Variant, job: _Job, arrays: Operands, memory: Pointer, task: Int
) -> None:
    share, product = share_of(job.digits, task), job.planes.product
    source = arrays.source + share.groups[0] * job.channels * job.source.channel_stride
    buffer = memory + job.staged
    staged = staging.stage(job.source, share.box, source, buffer, job.channels, Words(memory))
    (rows, columns), spelt = share.amounts[2:], memory + job.spelt
    # The windows go to the second cache. What a row writes past its end, the next writes over.
    for term in loop(product.depth):
        for row in loop(rows):
            reader = staged + (job.terms[term] + row * job.row_step)
            writer = spelt + (term * product.term_pitch + row * columns)
            _copy_row(variant, reader, writer, columns, job.column_step)
    first = sum(share.box[axis] * job.target_strides[axis] for axis in range(4))
    compute_planes(job.planes, arrays, share, spelt, Int.of(first), rows * columns)


def _copy_row(variant: _Variant, reader: Pointer, writer: Pointer, count: Int, step: Int) -> None:
    lanes, stride = variant.vectors.lanes, variant.stride
    for column in loop(0, count, lanes if stride else 1):
        if stride:
            wide = (reader + column * stride).load(lanes * stride)
            (writer + column).store(wide.shuffled(range(0, lanes * stride, stride)))
        else:
            (writer + column).store((reader + column * step).load(1))


class ColumnsOp(LayerOp):
    def __init__(self, problem: Problem, plan: ColumnsPlan) -> None:
        work, source, layout = plan.work, plan.source, ScratchLayout(plan.work.vectors.itemsize)
        (_, _, y, x), (_, _, rows, columns) = work.axes, plan.split.box
        terms = terms_of(work, work.channels, source)
        width = plan.tile[1] * work.vectors.lanes
        staged = plan.term_pitch, width, rows * columns - width
        record = _Job(
            digits=digits_of(plan.split, True, overlap=True),
            planes=planes_of(problem, plan, staged, weight_term=1),
            source=region_of(source, work.vectors, True),
            channels=work.channels,
            terms=terms.columns,
            row_step=y.step * source.pitches[2],
            column_step=x.step,
            target_strides=tuple(axis.target_stride for axis in work.axes),
            staged=layout.reserve(source.size),
            spelt=layout.reserve(len(terms.columns) * plan.term_pitch),
        )
        variant = _Variant(work.outer, x.step if x.step <= MAX_SHUFFLED_STRIDE else 0)
        self.adopt(job_of(_columns_task.compile(variant), record, plan, layout))
