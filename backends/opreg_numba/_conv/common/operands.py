"""The arrays of a convolution, as its tasks read them."""

from typing import Any, NamedTuple

from opreg_numba._conv.common.plans import Plan
from opreg_numba._jit.ir import Pointer
from opreg_numba._jit.records import Output, Source, Weights
from opreg_numba._runtime.job import Job, ScratchLayout


class Operands(NamedTuple):
    """The output, then the inputs in the order of a call. An input that is left out is null.

    Attributes:
        compared: For the gradient of Adder's data, the data itself.
    """

    target: Output
    source: Source
    weight: Weights
    bias: Pointer
    compared: Source


def job_of(task: int, record: Any, plan: Plan, layout: ScratchLayout) -> Job:
    """Make the job that runs a plan's tasks on `Operands`."""
    count = len(Operands._fields)
    return Job(task, record, count, plan.split.tasks, plan.threads, layout.nbytes, plan.cycles)
