"""Whole ONNX models on a Session beside the other runtimes: speed, start-up and memory."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks import contenders, runtimes
from benchmarks.arena import Arena, Entry, environment
from benchmarks.networks import MOBILENET_V2, NETWORKS, RESNET_50, UNET, Network
from benchmarks.page import milliseconds, table
from benchmarks.runtimes import OPREG, RUNTIMES
from benchmarks.sections import Options, Report
from benchmarks.sections.peers import summary
from benchmarks.timing import BenchmarkError, Results, check

_MAX_WARM_RUNS = 3


def installed_runtimes() -> list[str]:
    return list(filter(contenders.is_installed, RUNTIMES))


@functools.cache
def _expected(network: Network) -> Results:
    """Run ONNX's own evaluator, whose convolutions are too slow and so go to the NumPy backend."""
    import onnx
    from onnx.reference import ReferenceEvaluator

    import opreg
    from opreg.interop.onnx import OPS

    evaluator = ReferenceEvaluator(onnx.load_model_from_string(network.build()), new_ops=OPS)
    with opreg.config(backend="numpy"):
        return evaluator.run(None, {"data": network.data()})


def race_report(races: Mapping[Network, Mapping[str, float]]) -> Report:
    """Lay out each network's seconds on each installed runtime."""
    rows, ratios = [], {}
    for network, seconds in races.items():
        ours, *peers = seconds.values()
        shape = "x".join(map(str, network.shape))
        rows.append([network.name, shape, *map(milliseconds, (ours, *peers))])
        if peers:
            ratios[network.name] = min(peers) / ours
            rows[-1].append(f"{ratios[network.name]:.2f}")
    times = (f"{name} ms" for name in installed_runtimes())
    figures = table(["network", "input", *times, *["ratio"] * bool(ratios)], rows, labels=2)
    return Report(f"{summary(ratios)}\n\n{figures}" if ratios else figures)


def whole_models(threads: int, options: Options) -> Report:
    races = {}
    with Arena(threads, options.rounds) as arena:
        for network in options.each(NETWORKS):
            arguments, expected = (network.build(), network.data()), _expected(network)
            entries = {
                name: Entry(name, functools.partial(RUNTIMES[name], *arguments), expected)
                for name in installed_runtimes()
            }
            races[network] = arena.race(network.name, entries)
    return race_report(races)


def _new_process(runtime: str, network: Network, folder: Path) -> tuple[float, int]:
    """Return the seconds from a process's start to its first result, and its peak memory."""
    files = [str(folder / name) for name in ("model.onnx", "data.npy", "result.npy")]
    variables = os.environ | environment(1) | {"OPREG_CACHE_DIR": str(folder / "cache")}
    command, start = [sys.executable, "-P", runtimes.__file__, runtime, *files], time.perf_counter()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
        peak, seconds = process.stdout.readline(), time.perf_counter() - start
    label = f"{network.name}: {runtime}"
    if process.returncode:
        raise BenchmarkError(f"{label} failed in a new process")
    check(label, [np.load(files[-1])], _expected(network), is_peer=runtime != OPREG)
    return seconds, int(peak)


def start_up_and_memory(options: Options) -> Report:
    rows = []
    for network in options.each((RESNET_50, MOBILENET_V2, UNET)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "model.onnx").write_bytes(network.build())
            np.save(folder / "data.npy", network.data())
            runs = {f"{OPREG}, cold": [_new_process(OPREG, network, folder)]}
            for runtime in installed_runtimes():
                count = min(options.rounds, _MAX_WARM_RUNS)
                label = f"{OPREG}, warm" if runtime == OPREG else runtime
                runs[label] = [_new_process(runtime, network, folder) for _ in range(count)]
        for label, measured in runs.items():
            seconds, peak = map(statistics.median, zip(*measured, strict=True))
            rows.append([network.name, label, f"{seconds:.2f}", f"{peak / 1e6:.0f}"])
    return Report(table(["network", "runtime", "first result, s", "peak MB"], rows, labels=2))
