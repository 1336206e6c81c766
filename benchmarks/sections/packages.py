"""Whole jobs of other people's packages, on ONNX Runtime and after `enable()`."""

import logging
import os
import time
from collections import defaultdict
from importlib import metadata
from typing import Any

from benchmarks.arena import Arena
from benchmarks.packages import PACKAGES, Package
from benchmarks.ratios import headline, ratio_table
from benchmarks.runtimes import ONNX_RUNTIME, OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import BenchmarkError, check


class _NoHandover(logging.Handler):
    """Keeps ONNX Runtime's time from passing for opreg's."""

    def emit(self, record: logging.LogRecord) -> None:
        raise BenchmarkError(record.getMessage())


def _do_jobs(runtime: str, package: Package, jobs: list[Any]) -> tuple[list[float], Any]:
    """Return the seconds to the end of the first job, those of the second, and its outcome."""
    start = time.perf_counter()
    if runtime == OPREG:
        import opreg.interop.onnxruntime

        opreg.interop.onnxruntime.enable()
        logging.getLogger("opreg").addHandler(_NoHandover(logging.WARNING))
    work, seconds = package.load(), []
    for inputs in jobs:
        outcome = work(inputs)
        seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
    return seconds, outcome


def _race(package: Package, rounds: int) -> list[dict[str, float]]:
    jobs, turns, outcomes = [package.inputs(seed) for seed in (0, 2)], defaultdict(list), {}
    for _ in range(rounds):
        for runtime in (OPREG, ONNX_RUNTIME):
            with Arena(os.cpu_count() or 1, rounds) as arena:  # not every package takes a count
                seconds, outcomes[runtime] = arena.run(runtime, _do_jobs, runtime, package, jobs)
            turns[runtime].append(seconds)
        (found, numbers), (wanted, right) = outcomes[OPREG], outcomes[ONNX_RUNTIME]
        if found != wanted:
            raise BenchmarkError(f"{package.name} gave {found}, not {wanted}")
        check(package.name, numbers, right, tolerance=package.tolerance)
    return [{name: min(turn[n] for turn in turns[name]) for name in turns} for n in range(2)]


def whole_jobs(options: Options) -> Report:
    first, later, jobs = {}, {}, {}
    for package in options.each(PACKAGES):
        try:
            name = f"{package.name} {metadata.version(package.name)}"
        except metadata.PackageNotFoundError:
            raise BenchmarkError(f"{package.name} is missing: run make bench-packages") from None
        jobs[name], (first[name], later[name]) = package.job, _race(package, options.rounds)
    return Report(
        ratio_table("package", {"ratio": later, "from the start": first}, {"job": jobs}),
        [headline("whole jobs of packages such as RapidOCR and Piper, on all cores", later)],
    )
