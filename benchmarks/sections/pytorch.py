"""Whole PyTorch models, with and without `opreg.interop.torch`."""

from functools import partial

from benchmarks.arena import THREAD_COUNTS, Arena, Entry
from benchmarks.contenders import TORCH
from benchmarks.ratios import Races, headline, ratio_table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report

_SIDES = (OPREG, TORCH)


def _races(options: Options, threads: int, is_training: bool) -> Races:
    from benchmarks.torch_networks import NETWORKS

    races = {}
    with Arena(threads, options.rounds) as arena:
        for network in options.each(NETWORKS):
            prepare = partial(network.prepare, is_training)
            expected = prepare(False, False)()
            formats = {"contiguous": False, "channels-last": True}
            entries = {
                f"{side}, {name}": Entry(side, partial(prepare, side == OPREG, is_last), expected)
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


def pytorch_models(options: Options) -> Report:
    columns = {title: _races(options, threads, False) for title, threads in THREAD_COUNTS.items()}
    columns["training"] = _races(options, 1, True)
    return Report(
        ratio_table("network", columns),
        [
            headline("PyTorch models, inference", columns["ratio"]),
            headline("the same, training", columns["training"]),
        ],
    )
