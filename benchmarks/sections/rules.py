"""What the rules for accuracy cost, on the weights that call for exact sums."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import opreg
from benchmarks.arena import Arena, Entry
from benchmarks.layers import Layer
from benchmarks.page import milliseconds, table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import Call


def _whole(data: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.rint(255 * (data + 0.5)), np.rint(weight + 1.25)


def _hann(data: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return data, np.hanning(weight.size).reshape(weight.shape)


def _signal(taps: int) -> Layer:
    name = f"Hann window of {taps:,} taps, float64"
    return Layer(name, (1, 1, 1_000_000), (1, 1, taps), dtype="float64")


class _Case(NamedTuple):
    layer: Layer
    special: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

    @property
    def name(self) -> str:
        return self.layer.name

    def operands(self, is_special: bool) -> tuple[np.ndarray, np.ndarray]:
        data, weight, _ = self.layer.operands()
        return self.special(data, weight) if is_special else (data, weight)

    def prepare(self, is_special: bool) -> Call:
        data, weight = self.operands(is_special)
        bound = opreg.bind("Convolution", weight=weight)
        return lambda: [bound(data)]

    def entry(self, is_special: bool) -> Entry:
        from scipy.signal import correlate

        data, weight = (np.float64(each) for each in self.operands(is_special))
        expected = np.stack([correlate(data, each[None], "valid")[:, 0] for each in weight], 1)
        return Entry(OPREG, partial(self.prepare, is_special), [expected])


_CASES = (
    _Case(
        Layer("whole numbers, 3x3 layer of 64 channels", (1, 64, 58, 58), (64, 64, 3, 3)), _whole
    ),
    _Case(Layer("whole numbers, 51x51 filter", (1, 1, 1024, 1024), (1, 1, 51, 51)), _whole),
    _Case(_signal(1000), _hann),
    _Case(_signal(30_000), _hann),
)


def cost_of_the_rules(options: Options) -> Report:
    rows = []
    with Arena(1, options.rounds) as arena:
        for case in options.each(_CASES):
            entries = {"special": case.entry(True), "random": case.entry(False)}
            special, random = arena.race(case.name, entries).values()
            rows.append(
                [case.name, *map(milliseconds, (special, random)), f"{special / random:.1f}"]
            )
    return Report(table(["operands", "ms", "random operands, ms", "times as long"], rows))
