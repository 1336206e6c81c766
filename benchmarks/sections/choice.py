"""How near the default kernel comes to the fastest one, on random layers."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.arena import Arena
from benchmarks.layers import Layer
from benchmarks.page import table
from benchmarks.random_layers import random_layers
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import check, median_seconds

_RIVALS = ("numba.", "numpy.", "scipy.fft")
_NEAR = 1.15
_FAR_BEHIND = 2.5
_TURN_SECONDS = 0.004
_MISSES_SHOWN = 5


class Outcome(NamedTuple):
    """The result for one layer. `slowdown` is the chosen kernel's time divided by the best."""

    layer: Layer
    is_bound: bool
    chosen: str
    fastest: str
    slowdown: float


def judge(layer: Layer, is_bound: bool, rounds: int) -> Outcome:
    """Force, check and time each eligible kernel in this process."""
    explanation = contenders.explanation(layer, is_bound)
    chosen = str(explanation.chosen)
    prepare = contenders.opreg_bound if is_bound else contenders.opreg_invoked
    # Without AMX, its kernels give no estimate, and would run on a slow stand-in.
    rows = (
        row
        for row in explanation.candidates
        if row.estimated_seconds is not None or not row.kernel.startswith("numba.split")
    )
    calls = {
        row.kernel: prepare(layer, row.kernel)
        for row in rows
        if row.kernel == chosen or (row.eligible and row.kernel.startswith(_RIVALS))
    }
    expected, seconds = calls["numpy.im2col"](), {}
    for kernel, call in calls.items():
        if kernel != "numpy.im2col":
            check(f"{layer}: {kernel}", call(), expected)  # this call also plans and compiles
        seconds[kernel] = median_seconds(call, _TURN_SECONDS)
    limit = _FAR_BEHIND * min(seconds.values())
    running = [kernel for kernel in calls if seconds[kernel] < limit or kernel == chosen]
    for kernel in running * rounds if len(running) > 1 else ():
        seconds[kernel] = min(seconds[kernel], median_seconds(calls[kernel], _TURN_SECONDS))
    fastest = min(seconds, key=seconds.__getitem__)
    return Outcome(layer, is_bound, chosen, fastest, seconds[chosen] / seconds[fastest])


def _way(outcome: Outcome) -> str:
    return f"{'bind' if outcome.is_bound else 'invoke'}, {outcome.layer.layout.replace('_', '-')}"


def _summary(outcomes: Sequence[Outcome]) -> str:
    slowdowns = [outcome.slowdown for outcome in outcomes]
    share = statistics.fmean(slowdown <= _NEAR for slowdown in slowdowns)
    return (
        f"{len(outcomes)} layers: the choice is within {_NEAR - 1:.0%} of the fastest kernel on "
        f"**{share:.0%}**. The mean slowdown is **{statistics.geometric_mean(slowdowns):.2f}**, "
        f"and the worst **{max(slowdowns):.2f}**."
    )


def _miss_row(outcome: Outcome) -> list[str]:
    layer = outcome.layer
    shapes = " by ".join("x".join(map(str, shape)) for shape in (layer.data, layer.weight))
    window = f"stride {layer.stride}, pad {layer.pad}, dilate {layer.dilate}"
    kernels = outcome.chosen, outcome.fastest
    return [f"{shapes}, {window}", _way(outcome), *kernels, f"{outcome.slowdown:.2f}"]


def quality_of_choice(options: Options) -> Report:
    with Arena(1, options.rounds) as arena:
        outcomes = [
            arena.run(OPREG, judge, layer, number % 2 == 0, options.rounds)
            for number, layer in enumerate(
                options.each(random_layers(options.problems, options.seed))
            )
        ]
    text = _summary(outcomes)
    misses = sorted((o for o in outcomes if o.slowdown > _NEAR), key=lambda o: -o.slowdown)
    if misses:
        header = ["largest misses", "call", "chosen", "fastest", "slowdown"]
        text += "\n\n" + table(header, map(_miss_row, misses[:_MISSES_SHOWN]), labels=4)
    return Report(text)
