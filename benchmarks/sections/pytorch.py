"""Whole PyTorch models, with and without `opreg.interop.torch`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks.arena import THREAD_COUNTS, Arena, Entry
from benchmarks.contenders import TORCH
from benchmarks.ratios import Races, headline, ratio_table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import check

_SIDES = (OPREG, TORCH)
# Each side rounds every layer's output to 8 bits, after sums in an order of its own.
_check_roughly = partial(check, tolerance=2**-5)


def _races(options: Options, networks: Sequence[Any], threads: int, is_training: bool) -> Races:
    races = {}
    with Arena(threads, options.rounds) as arena:
        for network in options.each(networks):
            prepare = partial(network.prepare, is_training)
            expected = prepare(False, False)()
            judge = _check_roughly if network.dtype.itemsize == 2 else check
            formats = {"contiguous": False, "channels-last": True}
            entries = {
                f"{side}, {name}": Entry(
                    side, partial(prepare, side == OPREG, is_last), expected, judge
                )
                for side in _SIDES
                for name, is_last in formats.items()
                if len(network.shape) == 3 or not is_last  # signals have only one format
            }
            seconds = arena.race(network.name, entries)
            races[network.name] = {
                side: min(seconds[name] for name, entry in entries.items() if entry.library == side)
                for side in _SIDES
            }
    return races


def _columns(options: Options, networks: Sequence[Any]) -> dict[str, Races]:
    columns = {title: _races(options, networks, n, False) for title, n in THREAD_COUNTS.items()}
    return columns | {"training": _races(options, networks, 1, True)}


def pytorch_models(options: Options) -> Report:
    from benchmarks.torch_networks import LINEAR_NETWORKS, NETWORKS

    columns, linear = _columns(options, NETWORKS), _columns(options, LINEAR_NETWORKS)
    return Report(
        ratio_table("network", columns) + "\n\n" + ratio_table("linear layers", linear),
        [
            headline("PyTorch models, inference", columns["ratio"]),
            headline("the same, training", columns["training"]),
        ],
    )
