"""The time from a new process to a model's first result, and the memory that it takes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import runtimes
from benchmarks.arena import environment
from benchmarks.networks import MOBILENET_V2, RESNET_50, UNET
from benchmarks.page import table
from benchmarks.runtimes import ONNX_RUNTIME, OPREG, RUNTIMES
from benchmarks.sections import Options, Report
from benchmarks.timing import BenchmarkError, check
from benchmarks.trained import MINILM

_MAX_WARM_RUNS = 3


def _new_process(runtime: str, folder: Path) -> tuple[float, int]:
    """Return the seconds from a process's start to its first result, and its peak memory."""
    files = [str(folder / name) for name in ("model.onnx", "feeds.npz", f"{runtime}.npy")]
    variables = os.environ | environment(1) | {"OPREG_CACHE_DIR": str(folder / "cache")}
    command, start = [sys.executable, "-P", runtimes.__file__, runtime, *files], time.perf_counter()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
        peak, seconds = process.stdout.readline(), time.perf_counter() - start
    if process.returncode:
        raise BenchmarkError(f"{runtime} failed in a new process")
    return seconds, int(peak)


def _cell(runtime: str, folder: Path, runs: int) -> str:
    measured = [_new_process(runtime, folder) for _ in range(runs)]
    seconds, peak = map(statistics.median, zip(*measured, strict=True))
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def start_up_and_memory(options: Options) -> Report:
    rows, runs = [], min(options.rounds, _MAX_WARM_RUNS)
    for model in options.each((RESNET_50, MOBILENET_V2, UNET, MINILM)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "model.onnx").write_bytes(model.build())
            np.savez(folder / "feeds.npz", **model.feeds())
            cold = _cell(OPREG, folder, 1)
            rows.append([model.name, cold, *(_cell(each, folder, runs) for each in RUNTIMES)])
            results = {runtime: [np.load(folder / f"{runtime}.npy")] for runtime in RUNTIMES}
        for runtime, result in results.items():
            check(f"{model.name}: {runtime}", result, results[ONNX_RUNTIME], runtime != OPREG)
    return Report(table(["model", f"{OPREG}, compiling", *RUNTIMES], rows))
