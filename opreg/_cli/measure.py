"""`opreg compare` and `opreg tune`."""

from dataclasses import asdict
from typing import Any

from opreg._cli import call
from opreg._cli.output import AsJson, print_json, print_report, problem_fields
from opreg._config import config
from opreg._errors import OpregError
from opreg._tuning.comparison import Comparison, compare
from opreg._tuning.tuner import tune


def _report(comparison: Comparison) -> dict[str, Any]:
    return problem_fields(comparison.problem) | {
        "against": comparison.against,
        "kernels": list(map(asdict, comparison)),
        "ineligible": dict(comparison.ineligible),
    }


def run_compare(
    words: call.Words,
    dtype: call.DType = "float32",
    constants: call.Constants = "",
    is_bound: call.IsBound = False,
    accuracy: call.Accuracy = None,
    threads: call.Threads = None,
    as_json: AsJson = False,
) -> None:
    """Give each kernel's error and time on a call.

    \b
    opreg compare Convolution --data 1x64x56x56 --weight 64x64x3x3 pad=1
    """
    asked = call.read_call(words, dtype, constants, is_bound)
    with config(accuracy=accuracy, num_threads=threads):
        comparison = compare(asked.operator, constants=asked.constants, **asked.arguments)
    if as_json:
        print_json(_report(comparison))
    else:
        print_report(comparison._table())
    if not any(row.ok for row in comparison):
        raise OpregError(f"{asked.operator}: no kernel gave a right result")


def run_tune(
    words: call.Words,
    dtype: call.DType = "float32",
    constants: call.Constants = "",
    is_bound: call.IsBound = False,
    accuracy: call.Accuracy = None,
    threads: call.Threads = None,
    as_json: AsJson = False,
) -> None:
    """Store the fastest right kernel for a call.

    \b
    opreg tune Convolution --data 1x64x56x56 --weight 64x64x3x3 pad=1 --bound
    """
    asked = call.read_call(words, dtype, constants, is_bound)
    with config(accuracy=accuracy, num_threads=threads):
        tuning = tune(asked.operator, constants=asked.constants, **asked.arguments)
    if as_json:
        print_json(_report(tuning.comparison) | {"chosen": tuning.chosen, "stored": tuning.stored})
    else:
        print_report(tuning._table(), highlight=0)
    if not tuning.stored:
        raise OpregError(f"{asked.operator}: the choice could not be stored")
