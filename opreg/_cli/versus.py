"""`opreg compare` on an ONNX model: its results and its time, beside ONNX Runtime's."""

import importlib
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Annotated, Any

import numpy as np
import typer

from opreg._cli import feeds, model
from opreg._cli.output import print_json, print_table, print_text, spec_fields, working_on
from opreg._cli.results import plain_arrays
from opreg._config import current_settings
from opreg._errors import OpregError, brief
from opreg._problem import Array, TensorSpec
from opreg._util.tables import Table, duration

Tolerance = Annotated[
    float | None,
    typer.Option(
        min=0, metavar="ERROR", help="How far a model's outputs may differ, over their largest."
    ),
]
_Run = Callable[[], list[Any]]

_OURS, _THEIRS = "opreg", "ONNX Runtime"
_TOLERANCE, _FLOAT16_TOLERANCE = 1e-3, 1e-2
_TURNS, _TURN_SECONDS, _ENOUGH_SECONDS = 10, 0.1, 10.0
_AGREES, _DIFFERS, _RANDOM = "agrees", "differs", "random"


@contextmanager
def _blaming_runtime(advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors have no base of their own
        raise OpregError(f"{_THEIRS} failed: {' '.join(str(error).split())}{advice}") from None


def _open_on_runtime(path: str, threads: int) -> Any:
    from opreg.interop.onnxruntime import SessionOptions  # which turns the telemetry off

    options = SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Its threads would go on spinning through opreg's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    runtime = importlib.import_module("onnxruntime")
    return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _difference(found: Array | None, wanted: Array | None) -> tuple[float, float]:
    """Return the largest difference, and that over the largest finite value that is wanted."""
    if found is None or wanted is None or found.shape != wanted.shape:
        return math.inf, math.inf
    is_same = (found == wanted) | ((found != found) & (wanted != wanted))
    if is_same.all():
        return 0.0, 0.0
    if found.dtype != wanted.dtype or found.dtype.kind == "U":
        return math.inf, math.inf
    wide = np.result_type(wanted, np.float64)
    with np.errstate(all="ignore"):
        gap = abs(found[~is_same].astype(wide) - wanted[~is_same].astype(wide)).max()
        gap = np.inf if np.isnan(gap) else max(gap, wanted.dtype.kind in "iu")  # past 2**53
        scale = abs(wanted[np.isfinite(wanted)].astype(wide)).max(initial=0)
        return float(gap), float(gap / scale)


def _judged(
    found: Array | None, wanted: Array | None, again: Array | None, tolerance: float | None
) -> dict[str, Any]:
    """Return the JSON for one output. `again` is from ONNX Runtime's second run."""
    shown = wanted if wanted is not None else found if found is not None else np.empty(0)
    if tolerance is None:
        usual = _FLOAT16_TOLERANCE if shown.dtype == np.float16 else _TOLERANCE
        tolerance = usual if shown.dtype.kind in "fc" else 0.0
    difference, error = _difference(found, wanted)
    is_random = wanted is not None and _difference(again, wanted)[1] > tolerance
    verdict = _RANDOM if is_random else _AGREES if error <= tolerance else _DIFFERS
    numbers = {"difference": difference, "error": error, "tolerance": tolerance}
    return {"shape": shown.shape, "dtype": shown.dtype.name, **numbers, "verdict": verdict}


def _turn(run: _Run) -> float:
    stamps = [perf_counter()]
    while len(stamps) < 2 or stamps[-1] - stamps[0] < _TURN_SECONDS:
        run()
        stamps.append(perf_counter())
    return float(statistics.median(np.diff(stamps)))


def _race(runs: Mapping[str, _Run]) -> dict[str, float]:
    """Return each engine's median run in its best turn, since other processes disturb some."""
    best, start = dict.fromkeys(runs, math.inf), perf_counter()
    for number in range(_TURNS):
        if number > 1 and perf_counter() - start > _ENOUGH_SECONDS:
            break
        best = {name: min(best[name], _turn(run)) for name, run in runs.items()}
    return best


def _print(report: Mapping[str, Any]) -> None:
    def spec(fields: Mapping[str, Any]) -> str:
        return f"{fields['dtype']}{list(fields['shape'])}"

    rows = [
        (name, spec(each), "drawn" if each["drawn"] else "a file")
        for name, each in report["inputs"].items()
    ]
    print_table(Table((), ("input", "shape", "values"), rows))
    numbers = ("difference", "error", "tolerance")
    results = [
        (name, spec(each), *(f"{each[key]:.2g}" for key in numbers), each["verdict"])
        for name, each in report["outputs"].items()
    ]
    print_table(Table(("",), ("output", "shape", *numbers, "verdict"), results))
    rows = [
        (name, duration(each["first_seconds"]), duration(each["seconds"]))
        for name, each in report["engines"].items()
    ]
    print_table(Table(("",), ("engine", "first result", "a run"), rows))
    ratio, threads = report["ratio"], f"{report['threads']} thread{'s' * (report['threads'] > 1)}"
    faster, slower = (_OURS, _THEIRS) if ratio >= 1 else (_THEIRS, _OURS)
    print_text(f"\n{faster} is {max(ratio, 1 / ratio):.2f} times as fast as {slower}, on {threads}")


def compare_model(
    words: Sequence[str], shapes: Sequence[str], seed: int, tolerance: float | None, as_json: bool
) -> None:
    """The words are the model, and any files of inputs."""
    (path, *files), threads = words, current_settings().num_threads
    start = perf_counter()
    session = model.open_session(path)
    first = {_OURS: perf_counter() - start}
    given, drawn = feeds.read_inputs(session.get_inputs(), files, shapes, feeds.usual_size)
    given |= feeds.draw(session.get_inputs(), drawn, seed)
    specs = {name: TensorSpec(array.shape, array.dtype) for name, array in given.items()}
    used = ", ".join(f"{name}={specs[name]}" for name in list(drawn)[:8])
    advice = f"\nIt got drawn inputs: {used}. Give --shape NAME=SHAPE, or files." if drawn else ""
    with working_on(f"running {path} on {_THEIRS}"):
        with _blaming_runtime():
            start = perf_counter()
            peer = _open_on_runtime(path, threads)
        with _blaming_runtime(advice):
            wanted = peer.run(None, given)
            first[_THEIRS] = perf_counter() - start
            again = peer.run(None, given)
    with working_on(f"running {path}"):
        start = perf_counter()
        found = session.run(None, given)
        first[_OURS] += perf_counter() - start
    with working_on("timing"):
        seconds = _race(
            {_OURS: lambda: session.run(None, given), _THEIRS: lambda: peer.run(None, given)}
        )
    names = [each.name for each in session.get_outputs()]
    arrays = [
        dict(pair for each in zip(names, values, strict=True) for pair in plain_arrays(*each))
        for values in (found, wanted, again)
    ]
    outputs = {
        key: _judged(arrays[0].get(key), arrays[1].get(key), arrays[2].get(key), tolerance)
        for key in arrays[1] | arrays[0]
    }
    differing = [key for key, each in outputs.items() if each["verdict"] == _DIFFERS]
    (print_json if as_json else _print)(
        {
            "model": path,
            "threads": threads,
            "inputs": {n: spec_fields(s) | {"drawn": n in drawn} for n, s in specs.items()},
            "outputs": outputs,
            "agree": not differing,
            "engines": {n: {"first_seconds": first[n], "seconds": seconds[n]} for n in seconds},
            "ratio": seconds[_THEIRS] / seconds[_OURS],
        }
    )
    if differing:
        raise OpregError(
            f"the outputs {brief(differing)} differ from {_THEIRS}'s by more than the tolerance. "
            "A model in 8 bits magnifies rounding, and may need a wider --tolerance"
        )
