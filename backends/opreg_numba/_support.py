"""The support table: each kernel, and when it applies."""

import importlib

import opreg
from opreg import Problem, when
from opreg_numba import _availability
from opreg_numba._planning.choice import FORWARD, Algorithm, survey
from opreg_numba._planning.correlation import MAX_RANK
from opreg_numba._planning.cpu import Cpu

PRIORITY = 40
_MAX_HOLES = 32

_REQUIRES = [
    when.that("Numba", lambda _: not _availability.obstacle(), lambda _: _availability.obstacle()),
    when.dtype("float32", "float64"),
    when.rank(max=MAX_RANK),
    when.layout(),
    when.activation(),
    when.data_dilate(max=_MAX_HOLES),
]


def _kernel(cpu: Cpu, backend: str, name: str, algorithm: Algorithm) -> opreg.Kernel:
    def create_op(problem: Problem) -> opreg.Op:
        _availability.import_numba()
        module, _, kind = algorithm.op.partition(".")
        make = getattr(importlib.import_module(f"opreg_numba._ops.{module}"), kind)
        op: opreg.Op = make(problem, survey(problem, cpu).plan(name))
        return op

    def obstacle(problem: Problem) -> str | None:
        return survey(problem, cpu).obstacle(name) if _is_plannable(problem) else None

    def rival(problem: Problem) -> str:
        found = survey(problem, cpu)
        ratio = found.cycles(name) / found.cycles(found.fastest)
        if ratio < 1:
            return "more scratch than the workspace allows"
        return f"{ratio:.2f} times that of {backend}.{found.fastest}"

    return opreg.Kernel(
        f"{backend}.{name}",
        "Convolution",
        create_op,
        priority=PRIORITY,
        requires=[
            *_REQUIRES,
            when.that(
                algorithm.need or "a window that fits in memory",
                lambda p: not obstacle(p),
                obstacle,
            ),
        ],
        prefers=[
            when.that("the lowest estimated time", lambda p: survey(p, cpu).fastest == name, rival)
        ],
        transform=algorithm.is_transform,
        rewrites=["pad by mode"],
    )


def _is_plannable(problem: Problem) -> bool:
    """Say whether the conditions above hold, which the planner counts on."""
    params = problem.params
    return (
        problem.output.dtype.name in ("float32", "float64")
        and len(params.stride) <= MAX_RANK
        and max(params.data_dilate) <= _MAX_HOLES
    )


def kernels_for(cpu: Cpu, backend: str) -> list[opreg.Kernel]:
    return [_kernel(cpu, backend, name, algorithm) for name, algorithm in FORWARD.items()]
