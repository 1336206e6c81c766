"""Single-channel filters in float64, beside `scipy.signal.correlate`."""

import math
from functools import partial

from benchmarks import contenders
from benchmarks.arena import Arena, Entry
from benchmarks.layers import FILTERS, Layer
from benchmarks.page import milliseconds, table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report
from benchmarks.sections.peers import summary
from benchmarks.timing import Call

_METHODS = ("direct", "fft")

# The direct method only gets slower as filters grow, so once this far behind it is not timed again.
_HOPELESS = 2


def _scipy(layer: Layer, method: str) -> Call:
    from scipy.signal import correlate

    data, weight = (array[0, 0] for array in layer.operands()[:2])
    return lambda: [correlate(data, weight, "valid", method)]


def beside_scipy(options: Options) -> Report:
    rows, ratios = [], {}
    hopeless_from: dict[tuple[int, ...], int] = {}
    with Arena(1, options.rounds) as arena:
        for layer in options.each(FILTERS):
            [plain], taps = _scipy(layer, "fft")(), math.prod(layer.weight)
            biased = plain[None, None] + layer.operands()[2]
            entries = {OPREG: Entry(OPREG, partial(contenders.opreg_invoked, layer), [biased])}
            for method in _METHODS if taps < hopeless_from.get(layer.data, math.inf) else ["fft"]:
                entries[method] = Entry("SciPy", partial(_scipy, layer, method), [plain])
            seconds = arena.race(layer.name, entries)
            if seconds.get("direct", 0) > _HOPELESS * seconds["fft"]:
                hopeless_from[layer.data] = taps
            times = [milliseconds(seconds[n]) if n in seconds else "" for n in (OPREG, *_METHODS)]
            ours = seconds.pop(OPREG)
            ratios[layer.name] = min(seconds.values()) / ours
            kernel = arena.run(OPREG, contenders.chosen_kernel, layer, False)
            rows.append([layer.name, kernel, *times, f"{ratios[layer.name]:.2f}"])
    header = ["filter", "kernel", "opreg ms", "SciPy direct ms", "SciPy FFT ms", "ratio"]
    return Report(f"{summary(ratios)}\n\n{table(header, rows, labels=2)}")
