"""`opreg run`: runs an ONNX model, writes its outputs, and says where the time went."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

from opreg._cli import call, feeds, model, profile, results
from opreg._cli.output import AsJson, print_json, print_table, print_text, spec_fields, working_on
from opreg._config import config
from opreg._errors import OpregError, brief
from opreg._problem import Array, TensorSpec
from opreg._util.tables import duration, printable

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
_Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seeds the random inputs.")]


def _by_key(outputs: Iterable[tuple[str, Any]]) -> dict[str, Array]:
    arrays = {}
    for name, array in (pair for each in outputs for pair in results.plain_arrays(*each)):
        if (key := results.key_for(name)) in arrays:
            raise OpregError(f"two outputs would be stored as {brief(key)}")
        arrays[key] = array
    return arrays


def _specs(arrays: Mapping[str, Array]) -> dict[str, TensorSpec]:
    return {name: TensorSpec(array.shape, array.dtype) for name, array in arrays.items()}


def run(
    path: _Model,
    files: _Files = None,
    shapes: model.Shapes = None,
    output: _Output = None,
    is_profiled: _Profile = False,
    seed: _Seed = 0,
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
        arrays = _by_key(dict(zip(names, values, strict=True)).items())
        results.write(target, arrays)
        timed = profile.measure(lambda: session.run(None, given)) if is_profiled else None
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
    print_table(("tensor", "name", "shape"), rows)
    print_text(printable(f"wrote {target}; the first run, with planning, took {duration(seconds)}"))
    if timed:
        profile.show(timed)
