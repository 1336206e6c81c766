"""The arrays of a convolution, as its tasks read them."""

from typing import Any, NamedTuple

from opreg_numba._conv.common.plans import Plan, StagedPlan
from opreg_numba._jit.ir import Pointer, Words
from opreg_numba._jit.records import NO_RECORDS, Output, Source, Weights
from opreg_numba._micro.staging import Region, region_of
from opreg_numba._runtime.job import Job, ScratchLayout


class Operands(NamedTuple):
    """The output, then the inputs in the order of a call. An input that is left out is null.

    Attributes:
        doubts: The map of outputs that a transform marks, and that the direct kernel then redoes.
        compared: For the gradient of Adder's data, the data itself.
    """

    target: Output
    source: Source
    weight: Weights
    bias: Pointer
    residual: Output
    doubts: Words
    compared: Source


def job_of(task: int, record: Any, plan: Plan, layout: ScratchLayout) -> Job:
    """Make the job that runs a plan's tasks on `Operands`."""
    count = len(Operands._fields)
    return Job(task, record, count, plan.split.tasks, plan.threads, layout.nbytes, plan.cycles)


def like_target(plan: StagedPlan) -> Region:
    """Describe the staging of an input that has the target's shape, if the problem has one."""
    if not (plan.work.has_residual or plan.work.term.is_signed):
        return NO_RECORDS  # type: ignore[no-any-return]
    return region_of(plan.target, plan.work.vectors, is_inward=True, is_padded=False)
