"""A compiled task, its tables and its share of scratch, ready to run on arrays."""

import functools
from array import array
from typing import Any, Self, TypeVar

from numpy.typing import NDArray

import opreg
from opreg.extend import lent_openmp
from opreg_numba._jit.records import Overlay, Stored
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
from opreg_numba._target.sizes import CACHE_LINE, round_up

_CLAIM_CYCLES = 2e4
_SMALL_SCRATCH = 2**16

_Any = TypeVar("_Any")


def _altered(original: _Any, **attributes: Any) -> _Any:
    """Copy an object with some attributes changed, in a third of the time of `copy.copy`."""
    twin = object.__new__(type(original))
    twin.__dict__ = original.__dict__ | attributes
    return twin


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


class Job:
    """Runs tasks that write apart from each other, so any thread may take any of them.

    Args:
        task: The address of a routine `task(record, operands, scratch, index)`.
        layout: Each thread's scratch, if the tasks use any.
        cycles: The estimated time of the whole job on `thread_count` threads.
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
        thread_count = max(min(thread_count, tasks, threads.MAX_THREADS), 1)
        per_task = max(cycles * thread_count / max(tasks, 1), 1.0)
        claim = max(1, int(_CLAIM_CYCLES / per_task), tasks // (thread_count * 16))
        per_slice = thread_count * max(1, int(SLICE_CYCLES / per_task))
        claim = max(1, min(claim, min(tasks, per_slice) // (thread_count * 4)))
        self._stored = Stored(
            Launch(
                task=task,
                job=record,
                none=id(None),
                claim=claim,
                threads=thread_count,
                scratch_bytes=scratch_bytes,
                mailboxes=threads.MAILBOXES,
                pause=threads.PAUSE,
            )
        )
        self.address, self._record_type = self._stored.address, type(record)
        self._firsts = range(0, tasks, per_slice)
        self.tasks, self.helpers = tasks, thread_count - 1
        self.task_cycles = per_task / thread_count
        self._lead = _lead()
        self.scratch_bytes = scratch_bytes * thread_count
        self.nbytes = self._stored.nbytes

    def overlay(self) -> Overlay:
        """Start on variants of this job. The paths of its record's fields begin with "job"."""
        return Overlay(self._stored, Launch, job=self._record_type)

    def varied(self, words: "array[int]", tasks: int) -> Self:
        """Return the job of a copy from `overlay`, which has this many tasks."""
        firsts, (address, _) = range(0, tasks, self._firsts.step), words.buffer_info()
        return _altered(self, _words=words, address=address, tasks=tasks, _firsts=firsts)

    def run(self, *arrays: NDArray[Any] | None) -> int:
        """Run every task, and return their results, or-ed.

        A task sees a null pointer for an array that is None, or that is left off the end.
        """
        block, firsts, flags = scratch.take(self.scratch_bytes), self._firsts, 0
        run_tasks, helpers = self._lead, self.helpers
        if helpers and (openmp := lent_openmp.get()):
            run_tasks, helpers = _borrowing_lead(openmp), 0
        for first in firsts:
            if helpers:
                threads.wake(helpers)
            stop = min(first + firsts.step, firsts.stop)
            flags |= run_tasks(self.address, first, stop, block.address, id(arrays))
        scratch.give_back(block)
        return flags


class JobOp(opreg.Op):
    """An Op whose work is one job, with the output and then the inputs for operands."""

    def __init__(self, job: Job) -> None:
        self.adopt(job)

    @property
    def is_one_job(self) -> bool:
        """Whether `compute` only runs the job on its arguments.

        If that job can set a flag, the Op has `mend(arguments, operands)` to finish its work.
        """
        return type(self).compute is JobOp.compute

    def job_and_arrays(self, arguments: list[Any]) -> tuple[Job, tuple[Any, ...]]:
        """Return that one job, and its operands, for `compute(*arguments)`."""
        return self.job, tuple(arguments)

    def start_batch(self, arguments: list[Any]) -> Batch | None:
        batch = Batch()
        return batch if batch.add(self, arguments) else None

    def adopt(self, job: Job) -> None:
        self.job, self.workspace = job, job.scratch_bytes
        self.nbytes += job.nbytes

    def with_job(self, job: Job | None) -> Self | None:
        """Return a copy of this Op that runs a `varied` job, if there is one."""
        return None if job is None else _altered(self, job=job)

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        self.job.run(out, *inputs)

    def release(self) -> None:
        # A stream of new sizes releases a plan at each call, and should not allocate each time.
        if self.workspace > _SMALL_SCRATCH:
            scratch.release()
