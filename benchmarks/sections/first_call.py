"""The time from nothing to a first result, without and with compiled code on disk."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import opreg
from benchmarks import contenders
from benchmarks.arena import environment
from benchmarks.layers import CONVOLUTIONS, Layer
from benchmarks.page import table
from benchmarks.sections import Options, Report
from benchmarks.timing import BenchmarkError, check

_MAX_WARM_RUNS = 3

_PROGRAM = """
import json, sys, time
start = time.perf_counter()
import numpy, opreg
data, weight, bias = numpy.load("operands.npz").values()
result = opreg.bind(sys.argv[1], weight=weight, bias=bias, **json.loads(sys.argv[2]))(data)
print(time.perf_counter() - start)
numpy.save("result.npy", result)
"""


def _seconds_in_new_process(layer: Layer, folder: Path) -> float:
    process = subprocess.run(
        [sys.executable, "-c", _PROGRAM, layer.operator, json.dumps(layer.params)],
        cwd=folder,
        env=os.environ | environment(1) | {"OPREG_CACHE_DIR": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise BenchmarkError(f"{layer.name}: the first call failed:\n{process.stderr}")
    check(layer.name, [np.load(folder / "result.npy")], contenders.reference_results(layer))
    return float(process.stdout)


def first_calls(options: Options) -> Report:
    """Time each kernel on the first layer that chooses it."""
    rows = {}
    for layer in options.each(CONVOLUTIONS):
        with opreg.config(backend="", accuracy="standard", num_threads=1):
            kernel = contenders.chosen_kernel(layer, is_bound=True)
        if kernel in rows:
            continue
        with tempfile.TemporaryDirectory() as name:
            np.savez(Path(name, "operands.npz"), *layer.operands())
            runs = 1 + min(options.rounds, _MAX_WARM_RUNS)
            cold, *warm = (_seconds_in_new_process(layer, Path(name)) for _ in range(runs))
        rows[kernel] = [kernel, layer.name, f"{cold:.2f}", f"{statistics.median(warm):.2f}"]
    return Report(table(["kernel", "layer", "cold s", "warm s"], sorted(rows.values()), labels=2))
