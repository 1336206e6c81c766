"""Shares out a job whose time goes on moving bytes."""

import math
from typing import Any

import opreg
from opreg_numba._runtime.job import Job, ScratchLayout
from opreg_numba._target.cpu import Cpu


def moving_job(
    problem: opreg.Problem,
    cpu: Cpu,
    task: int,
    record: Any,
    tasks: int,
    scratch: ScratchLayout | None = None,
) -> Job:
    """Make a job with as many threads as the size of the output can keep busy."""
    nbytes = math.prod(problem.output.shape) * problem.output.dtype.itemsize
    cycles = nbytes * (1 + cpu.costs.write) / cpu.costs.l3_bytes_per_cycle
    threads = max(1, min(problem.num_threads, int(cycles // cpu.costs.hand_off)))
    return Job(task, record, tasks, threads, scratch, cycles / threads)
