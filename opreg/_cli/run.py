"""`opreg run`: runs an ONNX model, writes its outputs, and says where the time went."""

from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

from opreg._cli import call, feeds, model, results
from opreg._cli.output import (
    AsJson,
    node_types,
    print_json,
    print_table,
    print_text,
    spec_fields,
    working_on,
)
from opreg._config import config
from opreg._problem import Array, TensorSpec
from opreg._util.tables import Table, duration, printable

_Model = Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file.")]
_Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="[[NAME=]FILE]...", help="Inputs: .npy files, or .npz files of them."),
]
_Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .npz or .npy file. For m.onnx, the default is m.outputs.npz in this folder.",
    ),
]
_Profile = Annotated[bool, typer.Option("--profile", help="Run again, and time each step.")]

# A quick model is run several times, since another process may disturb any one run.
_MAX_RUNS, _ENOUGH_SECONDS = 10, 1.0


def _profile(run: Callable[[], list[dict[str, Any]]]) -> dict[str, Any]:
    """Return the JSON for the fastest of a few runs. Steps and kernels come costliest first."""
    runs: list[tuple[float, Any]] = []
    with working_on("profiling"):
        while len(runs) < _MAX_RUNS and sum(each[0] for each in runs) < _ENOUGH_SECONDS:
            start = perf_counter()
            steps = run()
            runs.append((perf_counter() - start, steps))
    whole, steps = min(runs, key=lambda each: each[0])
    totals: dict[str, dict[str, Any]] = {}
    for step in steps:
        kernel = step["kernel"]
        total = totals.setdefault(kernel, {"kernel": kernel, "calls": 0, "seconds": 0})
        total["calls"] += step["calls"]
        total["seconds"] += step["seconds"]
    kernels = sorted(totals.values(), key=lambda total: -total["seconds"])
    return {"seconds": whole, "runs": len(runs), "steps": steps, "kernels": kernels}


def _print_profile(profile: dict[str, Any]) -> None:
    whole, steps = profile["seconds"], profile["steps"]

    def cost(entry: dict[str, Any]) -> tuple[str, ...]:
        return str(entry["calls"]), duration(entry["seconds"]), f"{entry['seconds'] / whole:.1%}"

    def row(step: dict[str, Any]) -> tuple[str, ...]:
        stands_for = node_types([node["op_type"] for node in step["nodes"]])
        return step["nodes"][0]["node"], stands_for, step["kernel"], *cost(step)

    costs = ("calls", "time", "share")
    header = ("node", "stands for", "kernel", *costs)
    print_table(Table(("", "by step:"), header, list(map(row, steps))))
    between = {"calls": "", "seconds": whole - sum(step["seconds"] for step in steps)}
    rows = [(each["kernel"], *cost(each)) for each in profile["kernels"]]
    rows.append(("between the steps", *cost(between)))
    heading = f"by kernel, in a run of {duration(whole)}, the fastest of {profile['runs']}:"
    print_table(Table(("", heading), ("kernel", *costs), rows))


def _specs(arrays: Mapping[str, Array]) -> dict[str, TensorSpec]:
    return {name: TensorSpec(array.shape, array.dtype) for name, array in arrays.items()}


def run(
    path: _Model,
    files: _Files = None,
    shapes: model.Shapes = None,
    output: _Output = None,
    is_profiled: _Profile = False,
    seed: model.Seed = 0,
    backend: call.Backend = None,
    accuracy: call.Accuracy = None,
    threads: call.Threads = None,
    as_json: AsJson = False,
) -> None:
    """Run an ONNX model, and write its outputs.

    An input that is given no file gets random values.

    \b
    opreg run model.onnx image=photo.npy --output logits.npy
    opreg run model.onnx --shape 1x3x224x224 --profile
    """
    target, words = output or Path(f"{Path(path).stem}.outputs.npz"), files or []
    results.check_target(target, [Path(path), *(feeds.split_file_word(w)[1] for w in words)])
    with config(backend=backend, accuracy=accuracy, num_threads=threads):
        session = model.open_session(path)
        given, drawn = feeds.read_inputs(session.get_inputs(), words, shapes or ())
        given |= feeds.draw(session.get_inputs(), drawn, seed)
        with working_on(f"running {path}"):
            start = perf_counter()
            values = session.run(None, given)
            seconds = perf_counter() - start
        names = (each.name for each in session.get_outputs())
        arrays = results.by_key(dict(zip(names, values, strict=True)))
        results.write(target, arrays)
        timed = _profile(lambda: session.profile(given)) if is_profiled else None
    inputs, outputs = _specs(given), _specs(arrays)
    if as_json:
        print_json(
            {
                "model": path,
                "inputs": {n: spec_fields(s) | {"drawn": n in drawn} for n, s in inputs.items()},
                "outputs": {key: spec_fields(spec) for key, spec in outputs.items()},
                "file": str(target),
                "seconds": seconds,
                "profile": timed,
            }
        )
        return
    rows = [("drawn input" if n in drawn else "input", n, str(s)) for n, s in inputs.items()]
    rows += [("output", key, str(spec)) for key, spec in outputs.items()]
    print_table(Table((), ("tensor", "name", "shape"), rows))
    print_text(printable(f"wrote {target}; the first run, with planning, took {duration(seconds)}"))
    if timed:
        _print_profile(timed)
