"""Races libraries against each other, each in a process of its own."""

import itertools
import multiprocessing
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

from threadpoolctl import threadpool_limits

from benchmarks.runtimes import OPREG
from benchmarks.timing import Call, Results, check, median_seconds, wait_until_idle

_TURN_SECONDS = 0.03
# The titles of a table's columns of ratios, and their threads.
THREAD_COUNTS = {"ratio": 1, "two threads": 2}

_Value = TypeVar("_Value")

# The calls being timed, by entry name. Each library's process has its own copy.
_calls: dict[str, Call] = {}


class Entry(NamedTuple):
    """One library's part in a race.

    `prepare` is pickled and run in the library's process, where it returns the call to time.
    `expected` is what that call must return, as `check` judges it.
    """

    library: str
    prepare: Callable[[], Call]
    expected: Results
    check: Callable[..., None] = check


def environment(threads: int) -> dict[str, str]:
    """Return variables that set every library's thread count and clear opreg's other settings."""
    pools = ("OPREG", "OMP", "OPENBLAS", "MKL")
    counts = {f"{pool}_NUM_THREADS": str(threads) for pool in pools}
    return counts | {"OPREG_BACKEND": "", "OPREG_ACCURACY": "", "ORT_DISABLE_TELEMETRY": "1"}


def _start(threads: int) -> None:
    os.environ.update(environment(threads))
    threadpool_limits(threads)  # NumPy's BLAS has read the environment already


def _enter(name: str, prepare: Callable[[], Call]) -> Results:
    _calls[name] = prepare()
    results = _calls[name]()
    wait_until_idle()
    return results


def _take_turn(name: str, core: int | None) -> float:
    if core is not None:
        os.sched_setaffinity(0, {core})
    seconds = median_seconds(_calls[name], _TURN_SECONDS)
    wait_until_idle()
    return seconds


def _leave(name: str) -> None:
    del _calls[name]


class Arena:
    """A process for each library, started at its first use. Only one of them works at a time."""

    def __init__(self, threads: int, rounds: int) -> None:
        self._threads, self._rounds = threads, rounds
        # One core may be slower than another for a while, so all of a round runs on the same core.
        can_pin = threads == 1 and hasattr(os, "sched_getaffinity")
        self._cores: list[int | None] = [*sorted(os.sched_getaffinity(0))] if can_pin else [None]
        self._processes: dict[str, ProcessPoolExecutor] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            process.shutdown()

    def run(self, library: str, function: Callable[..., _Value], *arguments: Any) -> _Value:
        if library not in self._processes:
            fresh = multiprocessing.get_context("spawn")
            self._processes[library] = ProcessPoolExecutor(1, fresh, _start, (self._threads,))
        return self._processes[library].submit(function, *arguments).result()

    def race(self, title: str, entries: Mapping[str, Entry]) -> dict[str, float]:
        """Check each entry's result, time the entries in turns, and return each one's seconds.

        An entry's time is the median call of its best turn.
        """
        for name, entry in entries.items():
            results = self.run(entry.library, _enter, name, entry.prepare)
            entry.check(f"{title}: {name}", results, entry.expected, is_peer=entry.library != OPREG)
        wait_until_idle()
        rounds = [
            {
                name: self.run(entry.library, _take_turn, name, core)
                for name, entry in entries.items()
            }
            for core in itertools.islice(itertools.cycle(self._cores), self._rounds)
        ]
        for name, entry in entries.items():
            self.run(entry.library, _leave, name)
        return {name: min(turns[name] for turns in rounds) for name in entries}
