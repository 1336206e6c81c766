"""The Ops of `Elementwise`, `Activation` and `Cast`."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opreg import Problem, infer
from opreg.activation import ACT_TYPES
from opreg.extend import dtype_name
from opreg_numba._elementwise.plan import plan_blocks
from opreg_numba._elementwise.routines import (
    Lookup,
    Sweep,
    Work,
    expand,
    look_up,
    lookup_width,
    run_block,
    sweep,
)
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, all_or_one
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import round_up, times
from opreg_numba._target.types import FLOAT32, FLOAT64, INT64, Vectors

# A look-up of one byte at a time costs about as much as this many steps on vectors.
_STEPS_PER_LOOK_UP = 8


def _vectors(problem: Problem, cpu: Cpu) -> Vectors:
    """The lanes hold every input exactly, or else as the output will, and are as wide as any."""
    dtypes, output = [spec.dtype for spec in problem.inputs.values()], problem.output.dtype
    is_wide = any(each.itemsize == 8 for each in (*dtypes, output))
    is_whole = is_wide or (problem.operator == "Cast" and output.kind in "iu")
    if is_whole and all(each.kind in "biu" for each in dtypes):
        return Vectors.carrying(cpu, INT64)
    return Vectors.carrying(cpu, FLOAT64 if is_wide else FLOAT32)


def _blocks_job(problem: Problem, cpu: Cpu, code: int, numbers: NDArray[Any]) -> Job:
    """Return the job that calls a loop such as `sweep` on each block."""
    output, inputs, vectors = problem.output, [*problem.inputs.values()], _vectors(problem, cpu)
    scratch = ScratchLayout(vectors.itemsize)
    blocks = plan_blocks(output.shape, [spec.shape for spec in inputs], vectors, cpu, scratch)
    carriers = (Vectors.of(cpu, spec.dtype)._replace(lanes=vectors.lanes) for spec in inputs)
    itemsizes = tuple(spec.dtype.itemsize for spec in (output, *inputs))
    expanders = tuple(map(expand.compile, carriers))
    work = Work(code, numbers.view(np.int64), itemsizes, expanders, blocks)
    cycles = times(math.prod(output.shape), cpu.costs.elementwise_vector / vectors.lanes)
    threads = all_or_one(cycles, problem, cpu)
    task = run_block.compile(vectors)
    return Job(task, work, blocks.count, threads, scratch, cycles // threads)


def _job(
    problem: Problem, cpu: Cpu, formula: Callable[..., Any], constants: Sequence[float]
) -> Job:
    vectors, specs = _vectors(problem, cpu), (problem.output, *problem.inputs.values())
    numbers = np.zeros(round_up(len(constants), 2), vectors.element.name)  # whole words
    with np.errstate(over="ignore"):
        numbers[: len(constants)] = constants
    output, *inputs = (dtype_name(spec.dtype) for spec in specs)
    saturates = problem.operator == "Elementwise" and output in ("int8", "uint8")
    code = sweep.compile(Sweep(vectors, formula, tuple(inputs), output, len(constants), saturates))
    return _blocks_job(problem, cpu, code, numbers)


@functools.lru_cache(maxsize=1024)
def _table(program: str, dtype: np.dtype[Any], to: str, cpu: Cpu) -> NDArray[Any]:
    """Run a program of one input on every byte."""
    every, results = np.arange(256, dtype=np.uint8).view(dtype), np.empty(256, to)
    problem = infer("Elementwise", every, program=program, to=to)
    parsed = problem.params.program
    _job(problem, cpu, parsed.formula, parsed.constants).run(results, every)
    return results


def elementwise_op(problem: Problem, cpu: Cpu) -> JobOp:
    program = problem.params.program
    (first, *others), to = problem.inputs.values(), problem.params.to
    is_long = len(program.formula.steps) > _STEPS_PER_LOOK_UP
    if to and first.dtype.itemsize == 1 and not others and (is_long or lookup_width(cpu) > 1):
        code = look_up.compile(Lookup(_vectors(problem, cpu), lookup_width(cpu)))
        return JobOp(_blocks_job(problem, cpu, code, _table(program, first.dtype, to, cpu)))
    return JobOp(_job(problem, cpu, program.formula, program.constants))


@dataclass(frozen=True)
class _ActivationFormula:
    """An activation as a formula of one input, whose one constant is the slope."""

    name: str | None

    def __call__(self, xp: Any, inputs: Sequence[Any], constants: Sequence[Any]) -> Any:
        return ACT_TYPES[self.name].formula(xp, *inputs, *constants) if self.name else inputs[0]


def cast_op(problem: Problem, cpu: Cpu) -> JobOp:
    return JobOp(_job(problem, cpu, _ActivationFormula(None), [0]))


def activation_op(problem: Problem, cpu: Cpu) -> JobOp:
    formula, slope = _ActivationFormula(problem.params.act_type), problem.params.slope
    return JobOp(_job(problem, cpu, formula, [slope]))
