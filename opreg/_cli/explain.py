"""`opreg explain`: says which kernel a call would get, without running it."""

from dataclasses import asdict
from typing import Any

from opreg._cli import call, model
from opreg._cli.output import AsJson, print_json, print_report, problem_fields
from opreg._config import config, current_settings
from opreg._dispatch.choice import choose
from opreg._dispatch.explain import Explanation, explain, explanation_of
from opreg._errors import NoKernelError
from opreg._problem import Problem


def _report(explanation: Explanation) -> dict[str, Any]:
    return problem_fields(explanation.problem) | {
        "chosen": explanation.chosen,
        "tuned": explanation.tuned,
        "skipped_tuning": explanation.skipped_tuning,
        "rewrites": explanation.rewrites,
        "candidates": list(map(asdict, explanation.candidates)),
    }


def _finding(problem: Problem) -> model.Finding:
    from opreg.interop.onnx._engine.plans import settings_for

    settings = settings_for(problem, current_settings())
    # A Session may name a plugin's kernel in `settings`, though the user has forced none.
    forced = current_settings().backend and settings.backend
    found = explanation_of(problem, forced, choose(problem, settings))
    if found.chosen is None:
        refusals = (
            c for c in found.candidates if forced in (None, c.kernel, c.kernel.split(".")[0])
        )
        note = "; ".join(f"{each.kernel} {each.reason}" for each in refusals)
        return model.Finding(_report(found), "none", note, "it would fail, for the reasons given")
    note = next(each.reason for each in found.candidates if each.kernel == found.chosen)
    return model.Finding(_report(found), found.chosen, note.removeprefix("chosen: "), None)


def run(
    words: call.Words,
    dtype: call.DType = "float32",
    backend: call.Backend = None,
    constants: call.Constants = "",
    is_bound: call.IsBound = False,
    accuracy: call.Accuracy = None,
    threads: call.Threads = None,
    shapes: model.Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Say which kernel would run a call or a model's steps, and why.

    \b
    opreg explain Convolution --data 1x64x56x56 --weight 64x64x3x3 dilate=2
    opreg explain model.onnx --shape x=1x3x224x224
    """
    with config(backend=backend, accuracy=accuracy, num_threads=threads):
        if model.is_named_in(words):
            model.refuse_call_options(dtype, constants, is_bound)
            return model.go_through(words, shapes or (), _finding, as_json)
        asked = call.read_call(words, dtype, constants, is_bound, shapes or ())
        explanation = explain(asked.operator, constants=asked.constants, **asked.arguments)
    if as_json:
        print_json(_report(explanation))
    else:
        chosen = [i for i, c in enumerate(explanation.candidates) if c.kernel == explanation.chosen]
        print_report(explanation.table(), highlight=chosen[0] if chosen else None)
    if explanation.chosen is None:
        raise NoKernelError(f"{asked.operator}: this call would fail, for the reasons given")
