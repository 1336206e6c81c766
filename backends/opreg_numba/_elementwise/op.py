"""The Ops of `_Elementwise`, `Activation` and `_Cast`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opreg import Problem
from opreg.activation import ACT_TYPES
from opreg_numba._elementwise.narrow import TASK_ELEMENTS, Conversion, Flat, convert
from opreg_numba._elementwise.plan import plan_blocks
from opreg_numba._elementwise.routines import Sweep, Work, expand, run_block, sweep
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.carriers import carrier_of
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import Vectors


def _job(
    problem: Problem, cpu: Cpu, formula: Callable[..., Any], constants: Sequence[float]
) -> Job:
    output, inputs = problem.output, [spec.shape for spec in problem.inputs.values()]
    dtypes = [spec.dtype for spec in problem.inputs.values()]
    working = output.dtype if output.dtype.kind == "f" else np.dtype(np.float32)
    vectors = Vectors.of(cpu, working)
    scratch = ScratchLayout(vectors.itemsize)
    blocks = plan_blocks(output.shape, inputs, vectors, cpu, scratch)
    numbers = np.zeros(round_up(len(constants), 2), working)  # whole words
    with np.errstate(over="ignore"):
        numbers[: len(constants)] = constants
    names = tuple(map(str, dtypes))
    code = sweep.compile(Sweep(vectors, formula, names, str(output.dtype), len(constants)))
    carriers = (carrier_of(cpu, dtype)[0]._replace(lanes=vectors.lanes) for dtype in dtypes)
    itemsizes = tuple(dtype.itemsize for dtype in (output.dtype, *dtypes))
    work = Work(
        code, numbers.view(np.int64), itemsizes, tuple(map(expand.compile, carriers)), blocks
    )
    cycles = math.prod(output.shape) / vectors.lanes * cpu.costs.elementwise_vector
    threads = problem.num_threads if cycles > cpu.costs.hand_off else 1
    task = run_block.compile(vectors)
    return Job(task, work, len(inputs) + 1, blocks.count, threads, scratch.nbytes, cycles / threads)


def _narrow_job(
    problem: Problem, cpu: Cpu, formula: Callable[..., Any] | None = None, constant: float = 0
) -> Job:
    vectors, size = Vectors.of(cpu, np.dtype(np.float32)), math.prod(problem.output.shape)
    dtypes = problem.inputs["data"].dtype.name, problem.output.dtype.name
    with np.errstate(over="ignore"):
        flat = Flat(size, np.full(2, constant, np.float32).view(np.int64))
    cycles = size / vectors.lanes * cpu.costs.elementwise_vector
    threads = problem.num_threads if cycles > cpu.costs.hand_off else 1
    task, tasks = (
        convert.compile(Conversion(vectors, *dtypes, formula)),
        ceil_div(size, TASK_ELEMENTS),
    )
    return Job(task, flat, 2, tasks, threads, ScratchLayout(4).nbytes, cycles / threads)


class Cast(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self.adopt(_narrow_job(problem, cpu))


class Elementwise(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        program = problem.params.program
        self.adopt(_job(problem, cpu, program.formula, program.constants))


@dataclass(frozen=True)
class _ActivationFormula:
    """An activation as a formula of one input, whose one constant is the slope."""

    name: str

    def __call__(self, xp: Any, inputs: Sequence[Any], constants: Sequence[Any]) -> Any:
        return ACT_TYPES[self.name].formula(xp, *inputs, *constants)


class Activation(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        formula, slope = _ActivationFormula(problem.params.act_type), problem.params.slope
        if problem.output.dtype.itemsize == 2:
            self.adopt(_narrow_job(problem, cpu, formula, slope))
        else:
            self.adopt(_job(problem, cpu, formula, [slope]))
