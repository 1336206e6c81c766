"""`opreg compare` and `opreg tune`: time the kernels on a call, and store the fastest."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from opreg._cli import call, model
from opreg._cli.output import AsJson, print_json, print_report, problem_fields, working_on
from opreg._config import config
from opreg._errors import OpregError
from opreg._problem import Problem
from opreg._tuning.comparison import Comparison, compare
from opreg._tuning.tuner import Tuning, tune, tune_problem
from opreg._util.tables import duration


def _report(comparison: Comparison) -> dict[str, Any]:
    return problem_fields(comparison.problem) | {
        "against": comparison.against,
        "kernels": list(map(asdict, comparison)),
        "ineligible": dict(comparison.ineligible),
    }


def _tuning_report(tuning: Tuning) -> dict[str, Any]:
    return _report(tuning.comparison) | {"chosen": tuning.chosen, "stored": tuning.stored}


def _finding(problem: Problem) -> model.Finding:
    tuning = tune_problem(problem)
    note = (
        f"{duration(tuning.comparison[0].seconds)}, {'stored' if tuning.stored else 'not stored'}"
    )
    fault = None if tuning.stored else "the choice could not be stored"
    return model.Finding(_tuning_report(tuning), tuning.chosen, note, fault)


def run_compare(
    words: call.Words,
    dtype: call.DType = "float32",
    backend: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES", help="Compare only these backends or kernels, as in mine,numba.direct."
        ),
    ] = None,
    constants: call.Constants = "",
    is_bound: call.IsBound = False,
    accuracy: call.Accuracy = None,
    threads: call.Threads = None,
    as_json: AsJson = False,
) -> None:
    """Run a call on each kernel, and show its error and time.

    \b
    opreg compare Convolution --data 1x64x56x56 --weight 64x64x3x3 pad=1
    """
    asked = call.read_call(words, dtype, constants, is_bound)
    names = ",".join(backend).replace(",", " ").split() if backend else None
    with config(accuracy=accuracy, num_threads=threads), working_on("comparing the kernels"):
        comparison = compare(
            asked.operator, backend=names, constants=asked.constants, **asked.arguments
        )
    if as_json:
        print_json(_report(comparison))
    else:
        print_report(comparison.table())
    if not any(row.ok for row in comparison):
        raise OpregError(f"{asked.operator}: no kernel gave a right result")


def run_tune(
    words: call.Words,
    dtype: call.DType = "float32",
    constants: call.Constants = "",
    is_bound: call.IsBound = False,
    accuracy: call.Accuracy = None,
    threads: call.Threads = None,
    shapes: model.Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Time the kernels for a call or a model, and remember the fastest.

    \b
    opreg tune Convolution --data 1x64x56x56 --weight 64x64x3x3 pad=1 --bound
    opreg tune model.onnx --shape x=1x3x224x224
    """
    with config(accuracy=accuracy, num_threads=threads):
        if model.is_named_in(words):
            model.refuse_call_options(dtype, constants, is_bound)
            return model.go_through(words, shapes or (), _finding, as_json)
        asked = call.read_call(words, dtype, constants, is_bound, shapes or ())
        with working_on("tuning"):
            tuning = tune(asked.operator, constants=asked.constants, **asked.arguments)
    if as_json:
        print_json(_tuning_report(tuning))
    else:
        print_report(tuning.table(), highlight=0)
    if not tuning.stored:
        raise OpregError(f"{asked.operator}: the choice could not be stored")
