"""The support table: each kernel, and when it applies."""

import opreg
from opreg import Problem, when
from opreg_numba import _availability
from opreg_numba._planning.correlation import MAX_RANK, correlation_of
from opreg_numba._planning.cpu import Cpu
from opreg_numba._planning.gather import plan_gather

_REQUIRES = [
    when.that("Numba", lambda _: not _availability.obstacle(), lambda _: _availability.obstacle()),
    when.dtype("float32", "float64"),
    when.rank(max=MAX_RANK),
    when.layout(),
    when.activation(),
    when.data_dilate(max=16),
]


def kernels_for(cpu: Cpu, backend: str) -> list[opreg.Kernel]:
    def create_op(problem: Problem) -> opreg.Op:
        _availability.import_numba()
        from opreg_numba._ops.gather import GatherOp

        return GatherOp(problem, plan_gather(correlation_of(problem, cpu)))

    return [
        opreg.Kernel(
            f"{backend}.direct",
            "Convolution",
            create_op,
            priority=40,
            requires=_REQUIRES,
            rewrites=["pad explicitly"],
        )
    ]
