"""`opreg compare` on an ONNX model: its results and its time, beside ONNX Runtime's."""

import importlib
import math
import re
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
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
# In 8 bits, a last bit that differs can become a whole step, and later layers spread that.
_TOLERANCE, _FLOAT16_TOLERANCE, _QUANTISED_TOLERANCE = 1e-3, 2e-2, 0.15
_TURNS, _TURN_SECONDS, _ENOUGH_SECONDS = 10, 0.1, 10.0
_AGREES, _DIFFERS, _RANDOM = "agrees", "differs", "random"


def _failure(error: Exception, advice: str = "") -> OpregError:
    return OpregError(f"{_THEIRS} failed: {' '.join(str(error).split())}{advice}")


def _open_on_runtime(path: str, threads: int, optimises: bool = True) -> Any:
    from opreg.interop.onnxruntime import SessionOptions  # which turns the telemetry off

    options = SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Its threads would go on spinning through opreg's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    runtime = importlib.import_module("onnxruntime")
    if not optimises:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base of their own
        raise _failure(error) from None


def _first_run(
    peer: Any, inputs: Sequence[Any], files: Sequence[str], shapes: Sequence[str], seed: int
) -> tuple[dict[str, Array], Collection[str], list[Any], float]:
    """Find inputs that the model takes. Return them, which are drawn, its outputs and seconds."""
    failures = []
    for guess in feeds.GUESSES:
        given, drawn = feeds.read_inputs(inputs, files, shapes, guess)
        given |= feeds.draw(inputs, drawn, seed)
        start = perf_counter()
        try:
            return given, drawn, peer.run(None, given), perf_counter() - start
        except Exception as error:
            advice = (
                f"\nIts inputs were drawn as {brief(drawn)}. Give --shape NAME=SHAPE, or files."
            )
            failures.append(_failure(error, advice if drawn else ""))
    raise failures[0]


def _usual_tolerance(path: str) -> float:
    """Return the tolerance for a model's floats, by the coarsest numbers that it computes with."""
    import onnx

    graphs, tolerance = [onnx.load(path, "protobuf", load_external_data=False).graph], _TOLERANCE
    for graph in graphs:
        graphs += (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
        if any(re.search("Quantize|QLinear|Integer|NBits", node.op_type) for node in graph.node):
            return _QUANTISED_TOLERANCE
        codes = [each.data_type for each in graph.initializer]
        if onnx.TensorProto.FLOAT16 in codes + [x.type.tensor_type.elem_type for x in graph.output]:
            tolerance = _FLOAT16_TOLERANCE
    return tolerance


def _by_name(names: Sequence[str], values: Sequence[Any]) -> dict[str, Array]:
    return dict(pair for each in zip(names, values, strict=True) for pair in plain_arrays(*each))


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
    found: Array | None, wanted: Array | None, again: Array | None, tolerances: Sequence[float]
) -> dict[str, Any]:
    """Return the JSON for one output. `again` is from ONNX Runtime's second run.

    Args:
        tolerances: That for integers, and that for floats.
    """
    shown = wanted if wanted is not None else found if found is not None else np.empty(0)
    tolerance = tolerances[shown.dtype.kind in "fc"]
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
    with working_on(f"running {path} on {_THEIRS}"):
        start = perf_counter()
        peer = _open_on_runtime(path, threads)
        opening = perf_counter() - start
        given, drawn, wanted, running = _first_run(peer, session.get_inputs(), files, shapes, seed)
        first[_THEIRS], again = opening + running, peer.run(None, given)
    with working_on(f"running {path}"):
        start = perf_counter()
        found = session.run(None, given)
        first[_OURS] += perf_counter() - start
    with working_on("timing"):
        seconds = _race(
            {_OURS: lambda: session.run(None, given), _THEIRS: lambda: peer.run(None, given)}
        )
    names = [each.name for each in session.get_outputs()]
    arrays = [_by_name(names, values) for values in (found, wanted, again)]
    tolerances = (0.0, _usual_tolerance(path)) if tolerance is None else (tolerance, tolerance)
    specs = {name: TensorSpec(array.shape, array.dtype) for name, array in given.items()}
    outputs = {
        key: _judged(arrays[0].get(key), arrays[1].get(key), arrays[2].get(key), tolerances)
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
        plain = _by_name(names, _open_on_runtime(path, threads, optimises=False).run(None, given))
        ours, own = (
            max(_difference(plain.get(key), each.get(key))[1] for key in differing)
            for each in arrays[:2]
        )
        hint = ""
        if ours <= tolerances[1] < own:
            hint = ", but agree with them once its optimiser is off"
        elif own > max(*tolerances, _TOLERANCE):
            hint = f", whose optimiser alone moves them by {own:.2g}: the model magnifies rounding"
        raise OpregError(f"the outputs {brief(differing)} differ from {_THEIRS}'s{hint}")
