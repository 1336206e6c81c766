"""The Ops of `Reduce`, `Softmax` and `Normalize`."""

import math
from typing import Any

import numpy as np

from opreg import Problem
from opreg_numba._jit.routine import Routine
from opreg_numba._lines import routines
from opreg_numba._lines.plan import arrangement, plan_tiles
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.types import Vectors


def _job(
    routine: Routine,
    kind: str,
    shape: tuple[int, ...],
    problem: Problem,
    cpu: Cpu,
    group: int = 1,
    eps: float = 0,
    period: int = 1,
    **factors: Any,
) -> Job:
    if 0 in shape:
        return Job(0, None, 0, tasks=0, thread_count=1, scratch_bytes=0, cycles=0)
    vectors, costs = Vectors.of(cpu, problem.output.dtype), cpu.costs
    per_vector = costs.copied_vector if routine is routines.reduce else costs.elementwise_vector
    cycles = math.prod(shape) / vectors.lanes * per_vector
    threads = max(1, min(problem.num_threads, int(cycles // costs.hand_off)))
    scratch = ScratchLayout(vectors.itemsize)
    tiles = plan_tiles(shape, group, threads, vectors, cpu, scratch)
    variant = routines.Variant(vectors, arrangement(shape), kind, has_eps=eps > 0, **factors)
    task = routine.compile(variant)
    work = routines.Work(tiles, np.array([math.sqrt(eps)]).view(np.int64), period)
    operands = len(routines.Arrays._fields)
    return Job(task, work, operands, tiles.count, threads, scratch.nbytes, cycles / threads)


def reduction(kind: str, shape: tuple[int, ...], problem: Problem, cpu: Cpu) -> Job:
    """Return the job that reduces a problem's data, seen as (outer, length, inner)."""
    return _job(routines.reduce, kind, shape, problem, cpu)


class Reduce(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self.adopt(reduction(problem.params.kind, problem.inputs["data"].shape, problem, cpu))


class Softmax(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        kind = "log" if problem.params.log else ""
        self.adopt(_job(routines.softmax, kind, problem.output.shape, problem, cpu))


class Normalize(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        params, shape = problem.params, problem.output.shape
        names = tuple(name for name in ("scale", "shift") if name in problem.inputs)
        factor = problem.inputs[names[0]].shape if names else ()
        place = "by_position" if factor == (1, shape[1], 1) else "by_line"
        kind = "center" if params.center else ""
        options: dict[str, Any] = {place: names, "group": params.group, "eps": params.eps}
        period = math.prod(factor)
        self.adopt(_job(routines.normalize, kind, shape, problem, cpu, period=period, **options))
