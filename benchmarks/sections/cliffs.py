"""Hunts for cliffs: odd calls on which opreg is far slower than PyTorch or SciPy."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import opreg
from benchmarks.arena import Arena
from benchmarks.odd_calls import OddCall, odd_calls
from benchmarks.odd_peers import Peer, peers_of
from benchmarks.page import milliseconds, table
from benchmarks.runtimes import OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import BenchmarkError

_BEHIND, _FAR_BEHIND = 0.8, 0.4
# A call that is this far ahead needs no second look.
_SAFELY_AHEAD = 1.5
_KINDS_SHOWN = 5
_TURN_SECONDS = 0.004
# The largest error allowed, over the largest output. 16 bits are rounded once, and integers never.
_TOLERANCE = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 5e-5, "complex64": 5e-5, "int64": 0}
_DOUBLE_TOLERANCE = 1e-12


class Outcome(NamedTuple):
    call: OddCall
    kernel: str
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def _opreg(call: OddCall, arrays: list[np.ndarray]) -> Callable[[], Any]:
    if call.name == "Pooling's gradient":
        return lambda: opreg.backward("Pooling", *arrays, **call.params)["data"]
    return partial(opreg.invoke, call.name, *arrays, **call.params)


def _channels_first(call: OddCall, array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, -1, 1) if call.is_channels_last else array


def _check(call: OddCall, result: np.ndarray, views: list[np.ndarray]) -> None:
    """Compare with a peer in double precision, which holds these small integers' sums too."""
    wide = np.complex128 if result.dtype.kind == "c" else np.float64
    *_, (_, peer) = peers_of(call, [view.astype(wide) for view in views])
    expected, found = np.asarray(peer()), _channels_first(call, result).astype(wide)
    if result.dtype.kind == "i":
        expected = expected.round()
    if found.shape != expected.shape:
        raise BenchmarkError(f"{call} gave shape {found.shape}, not {expected.shape}")
    differs = found != expected  # a maximum over nothing but padding is -inf in both
    error = np.abs(found[differs] - expected[differs]).max(initial=0)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if not error <= _TOLERANCE.get(result.dtype.name, _DOUBLE_TOLERANCE) * scale:
        raise BenchmarkError(f"{call} is wrong by {error:.1e}, in outputs up to {scale:.1e}")


def _turn(call: Peer) -> float:
    """Return the shortest time of the calls that fill one turn."""
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < _TURN_SECONDS:
        call()
        stamps.append(time.perf_counter())
    return float(np.diff(stamps).min())


def race(call: OddCall, rounds: int) -> Outcome | None:
    """Check and time one call in this process. Return None if no peer can run it."""
    arrays = call.operands()
    ours, views = _opreg(call, arrays), [_channels_first(call, array) for array in arrays]
    with opreg.trace() as trace:
        _check(call, ours(), views)
    calls, seconds = {}, {}
    with suppress(NotImplementedError):  # PyTorch, which comes last, has no kernel for the dtype
        for name, peer in peers_of(call, views):
            calls[name], seconds[name] = peer, _turn(peer)
    if not seconds:
        return None
    own = _turn(ours)
    for turn in range(rounds):
        for name in [name for name, taken in seconds.items() if taken < 20 * own]:
            seconds[name] = min(seconds[name], _turn(calls[name]))
        own = min(own, _turn(ours))
        if turn and min(seconds.values()) > _SAFELY_AHEAD * own:
            break
    best = min(seconds, key=seconds.__getitem__)
    return Outcome(call, trace[-1].kernel, own, best, seconds[best])


def _summary(outcomes: Sequence[Outcome], seed: int) -> str:
    ratios = [outcome.ratio for outcome in outcomes]
    mean = statistics.geometric_mean(ratios)
    behind, far = (sum(ratio < limit for ratio in ratios) for limit in (_BEHIND, _FAR_BEHIND))
    return (
        f"Seed {seed}, {len(ratios)} calls: geometric mean **{mean:.2f}**, "
        f"worst **{min(ratios):.2f}**. **{behind / len(ratios):.1%}** are below {_BEHIND}, "
        f"and {far} below {_FAR_BEHIND}."
    )


def _losers_by_kind(outcomes: Sequence[Outcome]) -> list[list[str]]:
    kinds: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.ratio):
        kinds[f"{outcome.call.name}, {outcome.kernel}"].append(outcome)
    return [
        [
            *(kind, str(worst.call), worst.peer),
            f"{sum(each.ratio < _BEHIND for each in (worst, *others))} of {1 + len(others)}",
            *map(milliseconds, (worst.seconds, worst.peer_seconds)),
            f"{worst.ratio:.2f}",
        ]
        for kind, (worst, *others) in kinds.items()
        if worst.ratio < _BEHIND
    ]


def hunt(options: Options) -> Report:
    with Arena(1, options.rounds) as arena:
        raced = [
            arena.run(OPREG, race, call, options.rounds)
            for call in options.each(odd_calls(options.problems, options.seed))
        ]
    outcomes = [outcome for outcome in raced if outcome]
    if not outcomes:
        raise BenchmarkError("no peer can run any of these calls; draw more with --problems")
    text = _summary(outcomes, options.seed)
    if rows := _losers_by_kind(outcomes):
        header = ["kind", "its worst call", "peer", f"below {_BEHIND}", "ms", "peer ms", "ratio"]
        text += "\n\n" + table(header, rows[:_KINDS_SHOWN], labels=3)
    return Report(text)
