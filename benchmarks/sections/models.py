"""Whole networks of a fixed size on a Session, beside the other runtimes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from benchmarks.arena import THREAD_COUNTS, Arena, Entry
from benchmarks.networks import NETWORKS, Network
from benchmarks.ratios import headline, ratio_table
from benchmarks.runtimes import ONNX_RUNTIME, RUNTIMES, prepare, run_once
from benchmarks.sections import Options, Report
from benchmarks.timing import BenchmarkError, Results, check

_QUANTIZED = ("ResNet-18", "ResNet-50", "MobileNetV2", "EfficientNet-B0", "U-Net")
_CALIBRATION_SAMPLES = 4
_MOST_EXTRA_DISTANCE = 1.25

# Given a network and its float model, returns the model to time and the check of its results.
_Convert = Callable[[Arena, Network, bytes], tuple[bytes, Callable[..., None]]]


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


def _quantized(arena: Arena, network: Network, original: bytes):
    from examples.quantizer import quantize

    shape = (_CALIBRATION_SAMPLES, *network.shape)
    samples = np.random.default_rng(1).standard_normal(shape, np.float32)
    model = arena.run(ONNX_RUNTIME, quantize, original, samples)
    theirs = arena.run(ONNX_RUNTIME, run_once, ONNX_RUNTIME, model, network.feeds())
    return model, partial(_check_distance, theirs)


def _report(work: str, networks: Sequence[Network], convert: _Convert, options: Options) -> Report:
    columns, entries = {title: {} for title in THREAD_COUNTS}, {}
    for title, threads in THREAD_COUNTS.items():
        with Arena(threads, options.rounds) as arena:
            for network in options.each(networks):
                if network not in entries:
                    original, feeds = network.build(), network.feeds()
                    expected = arena.run(ONNX_RUNTIME, run_once, ONNX_RUNTIME, original, feeds)
                    model, judge = convert(arena, network, original)
                    entries[network] = {
                        name: Entry(name, partial(prepare, name, model, feeds), expected, judge)
                        for name in RUNTIMES
                    }
                columns[title][network.name] = arena.race(network.name, entries[network])
    return Report(ratio_table("network", columns), [headline(work, columns["ratio"])])


def float_networks(options: Options) -> Report:
    work = "convolutional networks in ONNX"
    return _report(work, NETWORKS, lambda arena, network, model: (model, check), options)


def quantized_networks(options: Options) -> Report:
    networks = [network for network in NETWORKS if network.name in _QUANTIZED]
    return _report("the same in int8", networks, _quantized, options)
