"""Whole PyTorch models, with and without `opreg.interop.torch`."""

from functools import partial
from importlib.util import find_spec

from benchmarks.arena import Arena, Entry
from benchmarks.page import milliseconds, table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report
from benchmarks.sections.peers import summary

_SIDES = (OPREG, "PyTorch")


def pytorch_models(threads: int, is_training: bool, options: Options) -> Report:
    if not find_spec("torch"):
        return Report("PyTorch was not installed.")
    from benchmarks.torch_networks import NETWORKS

    rows, ratios = [], {}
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
            ours, theirs = (
                min(seconds[name] for name, entry in entries.items() if entry.library == side)
                for side in _SIDES
            )
            ratios[network.name] = theirs / ours
            shape = "x".join(map(str, network.shape))
            times = map(milliseconds, (ours, theirs))
            rows.append([network.name, shape, *times, f"{theirs / ours:.2f}"])
    header = ["network", "sample", *(f"{side} ms" for side in _SIDES), "ratio"]
    return Report(f"{summary(ratios)}\n\n{table(header, rows, labels=2)}")
