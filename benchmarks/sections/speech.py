"""A Piper voice on a Session, beside ONNX Runtime."""

import functools
import json
import statistics
import time
from typing import Any

import numpy as np

from benchmarks.arena import Arena
from benchmarks.contenders import is_installed
from benchmarks.page import table
from benchmarks.runtimes import ONNX_RUNTIME, OPREG, onnx_runtime_session
from benchmarks.sections import Options, Report
from benchmarks.timing import BenchmarkError, wait_until_idle

_TOLERANCE = 1e-3
_LENGTHS = (25, 51, 105, 209)
_USUAL_LENGTH = 105


@functools.cache
def _voice(library: str) -> tuple[Any, list[int]]:
    from examples import speech

    model = str(speech.download(speech.VOICE))
    settings = json.loads(speech.download(f"{speech.VOICE}.json").read_bytes())
    session = speech.Session(model) if library == OPREG else onnx_runtime_session(model)
    return session, speech.phoneme_ids(speech.GREETING, settings)


def _speak(library: str, length: int) -> tuple[float, np.ndarray]:
    """Time the example's phrase, cut short or repeated to this many ids."""
    from examples.speech import feeds_of

    session, (first, *middle, last) = _voice(library)
    feeds = feeds_of([first, *np.resize(middle, length - 2), last], [0, 1, 0])
    start = time.perf_counter()
    (audio,) = session.run(None, feeds)
    seconds = time.perf_counter() - start
    wait_until_idle()
    return seconds, audio


def _race(arena: Arena, lengths: list[int]) -> list[str]:
    """Time both runtimes in turns on each length. Return their median times and the ratio."""
    turns = []
    for length in lengths:
        ours, audio = arena.run(OPREG, _speak, OPREG, length)
        peer, expected = arena.run(ONNX_RUNTIME, _speak, ONNX_RUNTIME, length)
        if audio.shape != expected.shape or not np.abs(audio - expected).max() <= _TOLERANCE:
            raise BenchmarkError(f"{length} ids: the sound is not that of ONNX Runtime")
        turns.append((ours, peer))
    ours, peer = map(statistics.median, zip(*turns, strict=True))
    return [f"{ours:.3f}", f"{peer:.3f}", f"{peer / ours:.2f}"]


def _column(threads: int, rounds: int) -> dict[str, list[str]]:
    with Arena(threads, rounds) as arena:  # so that the next process finds its kernels on disk
        arena.run(OPREG, _speak, OPREG, _USUAL_LENGTH)
    with Arena(threads, rounds) as arena:
        cells = {f"{_USUAL_LENGTH} ids, a process's first run": _race(arena, [_USUAL_LENGTH])}
        for length in _LENGTHS:
            _race(arena, [length])
            cells[f"{length} ids, again"] = _race(arena, [length] * rounds)
        nearby = [_USUAL_LENGTH + (-1) ** turn * (turn // 2 + 1) for turn in range(rounds)]
        cells[f"about {_USUAL_LENGTH} ids, each length new"] = _race(arena, nearby)
    return cells


def beside_onnx_runtime(options: Options) -> Report:
    if not is_installed(ONNX_RUNTIME):
        raise BenchmarkError("the section 'speech' needs ONNX Runtime: add PEERS=1")
    one, two = (_column(threads, options.rounds) for threads in options.track((1, 2)))
    header = [
        "phrase",
        "one thread, s",
        ONNX_RUNTIME,
        "ratio",
        "two threads, s",
        ONNX_RUNTIME,
        "ratio",
    ]
    return Report(table(header, ([name, *one[name], *two[name]] for name in one)))
