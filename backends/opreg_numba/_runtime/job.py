"""A compiled task, its tables and its share of scratch, ready to run on arrays."""

import functools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

import opreg
from opreg.extend import Call, lent_openmp
from opreg.sizes import Size, exceeds, largest, smallest
from opreg_numba._jit.storing import Stored
from opreg_numba._runtime import scratch, threads
from opreg_numba._runtime.batch import Batch
from opreg_numba._runtime.launch import (
    SCRATCH_HEADER_WORDS,
    SLICE_CYCLES,
    Launch,
    lead,
    lead_borrowed,
    take_part,
)
from opreg_numba._runtime.resizing import OpenRecord
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import CACHE_LINE, round_up

_CLAIM_CYCLES = 20_000
_SMALL_SCRATCH = 2**16


class ScratchLayout:
    """Deals out one thread's scratch. Offsets count elements, and each starts a cache line."""

    def __init__(self, itemsize: int) -> None:
        self._itemsize = itemsize
        self.nbytes = 8 * SCRATCH_HEADER_WORDS

    def reserve(self, elements: int) -> int:
        offset = self.nbytes // self._itemsize
        self.nbytes += round_up(elements * self._itemsize, CACHE_LINE)
        return offset


_lead = functools.cache(lead.function)


@functools.cache
def _borrowing_lead(openmp: tuple[int, ...]) -> Any:
    return functools.partial(lead_borrowed.function(), take_part.compile(), *openmp)


def _limited(count: Any, most: Any) -> Any:
    """Return a count of 1 or more, which is no larger than `most` if that allows."""
    return 1 if type(count) is int and count <= 1 else largest(smallest(count, most), 1)


def threads_for(cycles: Any, problem: opreg.Problem, cpu: Cpu) -> Any:
    """Return how many threads this much work repays."""
    return _limited(problem.num_threads, cycles // int(cpu.costs.hand_off))


def all_or_one(cycles: Any, problem: opreg.Problem, cpu: Cpu) -> Any:
    """Return all the threads if this much work repays a second, and otherwise 1."""
    return 1 + (problem.num_threads - 1) * exceeds(cycles, int(cpu.costs.hand_off))


def launch_of(task: int, record: Any, tasks: Any, thread_count: Any) -> Launch:
    """Describe tasks that are taken one at a time, and need no scratch of their own."""
    return Launch(
        task=task,
        job=record,
        none=id(None),
        claim=1,
        threads=thread_count,
        scratch_bytes=8 * SCRATCH_HEADER_WORDS,
        mailboxes=threads.MAILBOXES,
        pause=threads.PAUSE,
        tasks=tasks,
        cycles=0,
    )


class Job:
    """Runs tasks that write apart from each other, so any thread may take any of them.

    Args:
        task: The address of a routine `task(record, operands, scratch, index)`.
        layout: Each thread's scratch, if the tasks use any.
        cycles: The estimated time of the whole job on `thread_count` threads.

    Attributes:
        record: Has the `address` of its `Launch`, unless that holds open sizes.
    """

    def __init__(
        self,
        task: int,
        record: Any,
        tasks: int = 1,
        thread_count: int = 1,
        layout: ScratchLayout | None = None,
        cycles: float = 0,
    ) -> None:
        scratch_bytes = (layout or ScratchLayout(1)).nbytes
        cycles = cycles if isinstance(cycles, Size) else int(cycles)
        thread_count = _limited(thread_count, smallest(tasks, threads.MAX_THREADS))
        per_task = largest(cycles * thread_count // largest(tasks, 1), 1)
        claim = largest(_CLAIM_CYCLES // per_task, tasks // (thread_count * 16))
        self._slice = thread_count * largest(1, SLICE_CYCLES // per_task)
        claim = _limited(claim, smallest(tasks, self._slice) // (thread_count * 4))
        launch = launch_of(task, record, tasks, thread_count)
        stored = Stored(launch._replace(claim=claim, scratch_bytes=scratch_bytes, cycles=cycles))
        self.record: Any = OpenRecord(stored) if stored.formulas else stored
        self._tasks, self._helpers, self._lead = tasks, thread_count - 1, _lead()
        self.scratch_bytes, self.nbytes = scratch_bytes * thread_count, stored.nbytes

    @property
    def is_open(self) -> bool:
        return isinstance(self.record, OpenRecord)

    def run(self, *arrays: NDArray[Any] | None) -> int:
        """Run every task, and return their results, or-ed.

        A task sees a null pointer for an array that is None, or that is left off the end.
        """
        block, tasks = scratch.take(self.scratch_bytes), int(self._tasks)
        if self._helpers or not 0 < tasks <= self._slice:
            flags = self._run_in_slices(block, arrays)
        else:
            flags = self._lead(self.record.address, 0, tasks, block.address, id(arrays))
        scratch.give_back(block)
        return flags

    def _run_in_slices(self, block: scratch.Block, arrays: tuple[Any, ...]) -> int:
        run_tasks, helpers, tasks = self._lead, self._helpers, int(self._tasks)
        if helpers and (openmp := lent_openmp.get()):
            run_tasks, helpers = _borrowing_lead(openmp), 0
        first = flags = 0
        while first < tasks:
            if helpers:
                threads.wake(helpers)
            stop = min(first + int(self._slice), tasks)
            flags |= run_tasks(self.record.address, first, stop, block.address, id(arrays))
            first = stop
        return flags


class JobOp(opreg.Op):
    """An Op whose work is one job, with the output and then the inputs for operands."""

    def __init__(self, job: Job) -> None:
        self.adopt(job)

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        """Return the job that is all of `compute(*arguments)`, and its operands, if there is one.

        If that job can set a flag, the Op has `mend(arguments, operands)` to finish its work.
        """
        return (self.job, arguments) if type(self).compute is JobOp.compute else None

    def join(self, batch: Any, call: Call) -> Batch | None:
        if (found := self.job_and_operands(call.arguments)) is None:
            return None
        joined = batch if isinstance(batch, Batch) else Batch()
        joined.add(self, found[0], call, found[1])
        return joined

    def adopt(self, job: Job) -> None:
        self.job, self.workspace = job, job.scratch_bytes
        self.nbytes += job.nbytes

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        self.job.run(out, *inputs)

    def release(self) -> None:
        # A stream of new problems releases a plan at each call, and should not allocate each time.
        if self.job.is_open or int(self.workspace) > _SMALL_SCRATCH:
            scratch.release()
