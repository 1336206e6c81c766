"""The Ops of `Reduce`, `Softmax`, `LayerNorm` and `Normalize`."""

import math

import numpy as np

from opreg import Problem
from opreg.axes import Lines
from opreg_numba._jit.routine import Routine
from opreg_numba._reduction import routines
from opreg_numba._reduction.plan import arrangement, plan_tiles
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.types import Vectors


def _job(
    routine: Routine, kind: str, lines: Lines | None, problem: Problem, cpu: Cpu, eps: float = 0
) -> Job:
    assert lines is not None  # the kernel requires it
    vectors, costs = Vectors.of(cpu, problem.output.dtype), cpu.costs
    per_vector = costs.copied_vector if routine is routines.reduce else costs.elementwise_vector
    cycles = math.prod(lines[:3]) / vectors.lanes * per_vector
    threads = max(1, min(problem.num_threads, int(cycles // costs.hand_off)))
    scratch = ScratchLayout(vectors.itemsize)
    tiles = plan_tiles(lines, threads, vectors, cpu, scratch)
    factors = tuple(problem.inputs)[1:]
    by_line, by_position = (factors, ()) if lines.period else ((), factors)
    variant = routines.Variant(vectors, arrangement(lines), kind, by_line, by_position, eps > 0)
    work = routines.Work(tiles, np.array([math.sqrt(eps)]).view(np.int64), lines.period or 1)
    return Job(routine.compile(variant), work, tiles.count, threads, scratch, cycles / threads)


def reduction(kind: str, lines: Lines | None, problem: Problem, cpu: Cpu) -> Job:
    """Return the job that makes one number of each line of a problem's data."""
    return _job(routines.reduce, kind, lines, problem, cpu)


class Reduce(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self.adopt(reduction(problem.params.kind, Lines.of(problem), problem, cpu))


class Softmax(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        kind = "log" if problem.params.log else ""
        self.adopt(_job(routines.softmax, kind, Lines.along(problem), problem, cpu))


class Normalize(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        lines = Lines.along(problem) if problem.operator == "LayerNorm" else Lines.of(problem)
        kind = "center" if problem.params.get("center", True) else ""
        self.adopt(_job(routines.normalize, kind, lines, problem, cpu, problem.params.eps))
