"""Whole models in 8 bits on a Session, beside the other runtimes."""

import functools

import numpy as np

from benchmarks import contenders
from benchmarks.arena import Arena, Entry
from benchmarks.networks import NETWORKS, Network
from benchmarks.runtimes import ONNX_RUNTIME, RUNTIMES
from benchmarks.sections import Options, Report
from benchmarks.sections.models import installed_runtimes, race_report
from benchmarks.timing import BenchmarkError, Results
from examples.quantizer import quantize

_NAMES = ("ResNet-18", "ResNet-50", "MobileNetV2", "EfficientNet-B0", "U-Net")
_CALIBRATION_SAMPLES = 4
_MOST_EXTRA_DISTANCE = 1.25


def _run_on_onnx_runtime(model: bytes, data: np.ndarray) -> Results:
    return RUNTIMES[ONNX_RUNTIME](model, data)()


def _check_distance(
    theirs: Results, label: str, results: Results, exact: Results, is_peer: bool
) -> None:
    """Rounding compounds over the layers, so a result is judged by its distance from float's.

    A peer's sums may saturate on AVX2, so it need only come closer than zeros would.
    """
    distance = np.linalg.norm(results[0] - exact[0])
    allowed = exact[0] if is_peer else _MOST_EXTRA_DISTANCE * (theirs[0] - exact[0])
    if not distance <= (limit := np.linalg.norm(allowed)):
        raise BenchmarkError(f"{label} is {distance:.3g} from the float result, over {limit:.3g}")


def _race(arena: Arena, network: Network) -> dict[str, float]:
    original, data, rng = network.build(), network.data(), np.random.default_rng(1)
    samples = rng.standard_normal((_CALIBRATION_SAMPLES, *network.shape), np.float32)
    model = arena.run(ONNX_RUNTIME, quantize, original, samples)
    exact, theirs = (
        arena.run(ONNX_RUNTIME, _run_on_onnx_runtime, each, data) for each in (original, model)
    )
    check = functools.partial(_check_distance, theirs)
    entries = {
        name: Entry(name, functools.partial(RUNTIMES[name], model, data), exact, check)
        for name in installed_runtimes()
    }
    return arena.race(network.name, entries)


def quantized_models(threads: int, options: Options) -> Report:
    if not contenders.is_installed(ONNX_RUNTIME):
        return Report("This table needs ONNX Runtime's quantiser: run `make bench PEERS=1`.")
    networks = [network for network in NETWORKS if network.name in _NAMES]
    with Arena(threads, options.rounds) as arena:
        return race_report({each: _race(arena, each) for each in options.each(networks)})
