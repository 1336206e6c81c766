"""Trained models on streams of requests whose sizes vary, beside ONNX Runtime."""

import time
from collections import defaultdict

from benchmarks.arena import Arena
from benchmarks.ratios import headline, ratio_table
from benchmarks.runtimes import ONNX_RUNTIME, OPREG, RUNTIMES, Feeds
from benchmarks.sections import Options, Report
from benchmarks.timing import Results, check
from benchmarks.trained import TRAINED_MODELS, TrainedModel

_UNTIMED_REQUESTS = 2


def _serve(runtime: str, path: str, stream: list[Feeds]) -> tuple[list[float], Results]:
    """Return a request's mean seconds on the first pass and on the second, and the outputs."""
    run, timed, seconds = RUNTIMES[runtime](path), stream[_UNTIMED_REQUESTS:], []
    for feeds in stream[:_UNTIMED_REQUESTS]:
        run(feeds)
    outputs = []
    for _ in range(2):
        start = time.perf_counter()
        outputs += [run(feeds)[0] for feeds in timed]
        seconds.append((time.perf_counter() - start) / len(timed))
    return seconds, outputs


def _race(model: TrainedModel, rounds: int) -> list[dict[str, float]]:
    """Return each runtime's best seconds at new sizes, and at known ones."""
    path, stream, turns, outputs = model.path(), model.stream(), defaultdict(list), {}
    for _ in range(rounds):
        with Arena(1, rounds) as arena:  # new processes, to which every size is new
            for runtime in (OPREG, ONNX_RUNTIME):
                seconds, outputs[runtime] = arena.run(runtime, _serve, runtime, path, stream)
                turns[runtime].append(seconds)
        check(model.name, outputs[OPREG], outputs[ONNX_RUNTIME], tolerance=model.tolerance)
    return [{name: min(turn[n] for turn in turns[name]) for name in turns} for n in range(2)]


def streams_of_requests(options: Options) -> Report:
    new, known = {}, {}
    for model in options.each(TRAINED_MODELS):
        new[model.name], known[model.name] = _race(model, options.rounds)
    return Report(
        ratio_table("model", {"ratio at new sizes": new, "at known sizes": known}),
        [
            headline("MiniLM and a Piper voice, each request of a new size", new),
            headline("the same, at sizes seen before", known),
        ],
    )
