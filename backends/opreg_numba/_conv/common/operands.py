"""The arrays of a convolution, as its tasks read them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.common.correlation import Axis
from opreg_numba._conv.common.filters import Bank, channels_of
from opreg_numba._conv.common.panels import is_ragged
from opreg_numba._conv.common.plans import BoxPlan, Plan, StagedPlan
from opreg_numba._jit.ir import Index, Int, Pointer, Words, only_if
from opreg_numba._jit.records import NO_RECORDS, Output, Source, Weights
from opreg_numba._micro.gather_tile import Products, TileVariant
from opreg_numba._micro.lookahead import SOURCE, Lookahead, Walks, lookahead_of
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._micro.widening import widened
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._runtime.tables import count_of
from opreg_numba._runtime.tasks import Digit, share_of
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import UINT16, Vectors


class Operands(NamedTuple):
    """The output, then the inputs in the order of a call. An input that is left out is null.

    Attributes:
        doubts: The map of outputs that a transform marks, and that the direct kernel then redoes.
        compared: For the gradient of Adder's data, the data itself.
        survey: What a transform has found out about the weight.
        reader: For a heavy weight, the routine that multiplies by it, and the size of its panels.
    """

    target: Output
    source: Source
    weight: Weights
    bias: Pointer
    residual: Output
    doubts: Words
    compared: Source
    survey: Pointer
    reader: Words


class LayerOp(JobOp):
    """Its tasks read the weight and the bias in the type of the sums, whatever the data's is."""

    def pack(self, name: str, array: NDArray[Any]) -> Any:
        return widened(array) if name in ("weight", "bias") else np.ascontiguousarray(array)


def job_of(task: int, record: Any, plan: Plan, layout: ScratchLayout) -> Job:
    """Make the job that runs a plan's tasks on `Operands`."""
    return Job(task, record, plan.split.tasks, plan.threads, layout, plan.cycles)


def position_read(axis: Axis, output: Index, tap: Int) -> Int:
    """Return where in the source a tap reads, on an axis without holes. It may be on padding."""
    return tap * axis.dilate + output * axis.stride - axis.pad


def tile_of(plan: BoxPlan) -> TileVariant:
    """Name the gather tile for a plan. It is masked if a ragged panel is stored in place."""
    work, panels = plan.work, plan.panels
    is_masked = not plan.target.size and is_ragged(work, panels)
    vectors = work.vectors
    if work.narrow and not plan.target.size:
        vectors = vectors._replace(types=vectors.types._replace(output=work.narrow))
    return TileVariant(vectors, *panels.tile, panels.is_depthwise, work.term, is_masked)


def like_target(plan: StagedPlan, vectors: Vectors) -> Region:
    """Describe the staging of an input that has the target's shape, if the problem has one."""
    if not (plan.work.has_residual or plan.work.term.is_signed):
        return NO_RECORDS  # type: ignore[no-any-return]
    return region_of(plan.target, vectors, is_inward=True, is_padded=False)


def walks_from(
    ahead: Lookahead, digits: list[Digit], bank: Bank, region: Region, source: Pointer, task: Int
) -> Walks:
    """Emit a task's walks, and begin on the source of the task that follows it."""
    walks = Walks(ahead)
    with only_if(ahead.step > 0):
        share = share_of(digits, task + 1)
        walks.start(SOURCE, region, share.box, *channels_of(bank, share.groups, source, region))
    return walks


def lookahead_for(plan: BoxPlan, products: Products) -> Lookahead:
    """Plan to fetch ahead, if that pays, while each panel computes these products."""
    blocks = sum(ceil_div(max(product.depth, 1), products.block) for product in products.items)
    per_panel = blocks * ceil_div(count_of(products.rows), plan.panels.tile[0])
    steps = per_panel * math.prod(plan.split.sizes[4:]), per_panel
    work = plan.work
    items = Vectors.carrying(work.cpu, UINT16) if work.narrow else work.vectors
    return lookahead_of(items, work.outgrows_caches, *steps)
