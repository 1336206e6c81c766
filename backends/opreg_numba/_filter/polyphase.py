"""`_Polyphase`: each output is one dot product, with its vectors along the taps."""

from typing import NamedTuple

from opreg import Problem
from opreg_numba._jit.ir import (
    Int,
    Mask,
    Pointer,
    Variable,
    Vector,
    Words,
    loop,
    minimum,
    select,
)
from opreg_numba._jit.records import Size
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div
from opreg_numba._target.types import Vectors

_TOGETHER = 4  # outputs, whose sums hide each other's latency
_OUTPUTS_PER_TASK = 4096
_CYCLES_PER_VECTOR, _CYCLES_PER_OUTPUT = 2, 4


class Rates(NamedTuple):
    """The operator's sizes and parameters, and the tasks on each line."""

    length: Size
    outputs: Size
    up: Size
    down: Size
    first: Size
    taps: Size
    tasks: Size


def _totals(sums: list[Vector]) -> Vector:
    """Return a vector that holds the sum of each one's lanes."""
    count = len(sums)
    while len(sums) > 1 or sums[0].lanes > count:
        pairs = list(zip(sums[::2], sums[1::2], strict=False)) or [(sums[0], sums[0])]
        lanes = range(sums[0].lanes * min(len(sums), 2))
        sums = [a.shuffled(lanes[::2], b) + a.shuffled(lanes[1::2], b) for a, b in pairs]
    return sums[0]


def _dots(vectors: Vectors, pairs: list[tuple[Pointer, Pointer]], taps: Int) -> Vector:
    lanes = vectors.lanes
    whole = (taps - 1) // lanes * lanes
    rest = Mask.first(taps - whole, lanes)  # a NaN just beyond the window must not be read
    sums = [
        Variable((x + whole).load(lanes, rest) * (h + whole).load(lanes, rest)) for x, h in pairs
    ]
    for tap in loop(0, whole, lanes):
        for total, (x, h) in zip(sums, pairs, strict=True):
            total.value = total.value.plus_product((x + tap).load(lanes), (h + tap).load(lanes))
    return _totals([total.value for total in sums])


@Routine
def resample_run(vectors: Vectors, rates: Rates, arrays: Words, _: Words, task: Int) -> None:
    out, data, phases = (Pointer.at(arrays[index], vectors.element) for index in range(3))
    line, start = task // rates.tasks, task % rates.tasks * _OUTPUTS_PER_TASK
    stop, place = (
        minimum(start + _OUTPUTS_PER_TASK, rates.outputs),
        rates.first + start * rates.down,
    )
    # The phase is kept as an offset into `phases`.
    sample = Variable(line * rates.length + place // rates.up)
    phase, cycle = Variable(place % rates.up * rates.taps), rates.up * rates.taps
    sample_step, phase_step = rates.down // rates.up, rates.down % rates.up * rates.taps
    split = stop - (stop - start) % _TOGETHER
    for first, last, together in ((start, split, _TOGETHER), (split, stop, 1)):
        for output in loop(first, last, together):
            pairs = []
            for _output in range(together):
                pairs.append((data + sample.value, phases + phase.value))
                later = phase.value + phase_step
                sample.value += sample_step + select(later >= cycle, 1, 0)
                phase.value = select(later >= cycle, later - cycle, later)
            (out + (line * rates.outputs + output)).store(_dots(vectors, pairs, rates.taps))


class Polyphase(JobOp):
    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        vectors, params = Vectors.of(cpu, problem.output.dtype), problem.params
        (lines, length), (up, taps) = (spec.shape for spec in problem.inputs.values())
        outputs = problem.output.shape[1]
        tasks = ceil_div(outputs, _OUTPUTS_PER_TASK)
        rates = Rates(length, outputs, up, params.down, params.first, taps, tasks)
        each = ceil_div(taps, vectors.lanes) * _CYCLES_PER_VECTOR + _CYCLES_PER_OUTPUT
        cycles = lines * outputs * each
        threads = problem.num_threads if cycles > cpu.costs.hand_off else 1
        task, scratch = resample_run.compile(vectors), ScratchLayout(vectors.itemsize)
        self.adopt(Job(task, rates, 3, lines * tasks, threads, scratch.nbytes, cycles / threads))
