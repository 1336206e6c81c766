"""Runs several jobs in one call from Python, as the small layers of a network need.

After a layer has swept the caches, returning to the interpreter costs tens of microseconds.
"""

import functools
from array import array
from typing import Any

from opreg_numba._jit.ir import Int, Variable, Words, call, repeat, select
from opreg_numba._jit.routine import Routine
from opreg_numba._runtime import scratch, threads
from opreg_numba._runtime.launch import SLICE_CYCLES, lead

# A helper falls asleep when it finds nothing to do for about this long, and only Python wakes it.
_MAX_SOLO_CYCLES = 2e5
_ROW_WORDS = 3  # a job's launch, its number of tasks, and the tuple of its arrays


@Routine
def _lead_all(_: None, lead_one: Int, rows: Words, first: Int, stop: Int, memory: Int) -> Int:
    """Run the jobs in turn. Return the number of one that sets a flag, or else `stop`."""
    number = Variable(first)
    for again in repeat():
        row = rows + number.value * _ROW_WORDS
        is_done = call(lead_one, row[0], 0, row[1], memory, row[2]).equals(0)
        number.value += select(is_done, 1, 0)
        again.value = select(is_done & (number.value < stop), 1, 0)
    return number.value


@functools.cache
def _compiled() -> Any:
    return functools.partial(_lead_all.function(), lead.compile())


class Batch:
    """Calls of Ops whose usual work is one job, each on arrays that stay the same."""

    def __init__(self) -> None:
        self._rows, self._run = array("q"), _compiled()
        self._calls: list[tuple[Any, list[Any], tuple[Any, ...]]] = []  # keeps the rows valid
        self._helpers = self._scratch_bytes = 0
        self._cycles = self._solo_cycles = 0.0

    def add(self, op: Any, arguments: list[Any]) -> bool:
        """Append a call, or return False if it must run apart from those before it."""
        if not getattr(op, "is_one_job", False):
            return False
        job, arrays = op.job_and_arrays(arguments)
        cycles = job.tasks * job.task_cycles
        is_late = job.helpers and self._solo_cycles > _MAX_SOLO_CYCLES
        if is_late or self._cycles + cycles > SLICE_CYCLES:
            return False
        self._rows.extend((job.address, job.tasks, id(arrays)))
        self._calls.append((op, arguments, arrays))
        self._helpers = max(self._helpers, job.helpers)
        self._scratch_bytes = max(self._scratch_bytes, job.scratch_bytes)
        self._cycles += cycles
        self._solo_cycles = 0 if job.helpers else self._solo_cycles + cycles
        return True

    def __call__(self) -> None:
        number, stop, (rows, _) = 0, len(self._calls), self._rows.buffer_info()
        while number < stop:
            block = scratch.take(self._scratch_bytes)
            if self._helpers:
                threads.wake(self._helpers)
            number = self._run(rows, number, stop, block.address)
            scratch.give_back(block)
            if number < stop:
                op, arguments, arrays = self._calls[number]
                op.mend(arguments, arrays)
                number += 1
