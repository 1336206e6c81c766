"""`opreg explain`."""

from dataclasses import asdict
from typing import Any

from opreg._cli import call
from opreg._cli.output import AsJson, print_json, print_report, problem_fields
from opreg._config import config
from opreg._errors import NoKernelError
from opreg._explain import Explanation, explain


def _report(explanation: Explanation) -> dict[str, Any]:
    return problem_fields(explanation.problem) | {
        "chosen": explanation.chosen,
        "tuned": explanation.tuned,
        "skipped_tuning": explanation.skipped_tuning,
        "rewrites": explanation.rewrites,
        "candidates": list(map(asdict, explanation.candidates)),
    }


def run(
    words: call.Words,
    dtype: call.DType = "float32",
    backend: call.Backend = None,
    constants: call.Constants = "",
    is_bound: call.IsBound = False,
    accuracy: call.Accuracy = None,
    threads: call.Threads = None,
    as_json: AsJson = False,
) -> None:
    """Say which kernel would run a call, and why.

    \b
    opreg explain Convolution --data 1x64x56x56 --weight 64x64x3x3 dilate=2
    """
    asked = call.read_call(words, dtype, constants, is_bound)
    with config(backend=backend, accuracy=accuracy, num_threads=threads):
        explanation = explain(asked.operator, constants=asked.constants, **asked.arguments)
    if as_json:
        print_json(_report(explanation))
    else:
        chosen = [i for i, c in enumerate(explanation.candidates) if c.kernel == explanation.chosen]
        print_report(explanation._table(), highlight=chosen[0] if chosen else None)
    if explanation.chosen is None:
        raise NoKernelError(f"{asked.operator}: this call would fail, for the reasons given")
