"""`opreg explain` and `opreg tune` on an ONNX model."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from opreg import _registry
from opreg._cli.call import read_shape
from opreg._cli.output import (
    node_types,
    print_complaint,
    print_json,
    print_report,
    problem_fields,
    working_on,
)
from opreg._config import Settings, current_settings
from opreg._errors import OpregError, ParamError, brief
from opreg._problem import Problem
from opreg._util.tables import Table, printable

if TYPE_CHECKING:
    from opreg.interop.onnx._engine.report import Row
    from opreg.interop.onnx._layer import Layer
    from opreg.interop.onnx._outline import Outline

Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="[NAME=]SHAPE", help="The size of a model's input, as in x=1x3x224x224."
    ),
]

ForOps = Annotated[
    bool,
    typer.Option(
        "--ops",
        help="For a model that runs on ONNX's ReferenceEvaluator with opreg.interop.onnx.OPS, "
        "and not on a Session.",
    ),
]


class Finding(NamedTuple):
    """What `explain` or `tune` found for one of a model's problems.

    `fields` goes into the JSON output, and `kernel` and `note` into the table. `fault` says why the
    command failed on this problem, or is None.
    """

    fields: dict[str, Any]
    kernel: str
    note: str
    fault: str | None


def is_named_in(words: Sequence[str]) -> bool:
    """Whether the words start with a model's path, and not with an operator's call."""
    first = words[0]
    if first.startswith("-") or first in _registry.operators():
        return False
    return (
        os.path.isfile(first)
        or first.endswith(".onnx")
        or not ("=" in first or first.isidentifier())
    )


def refuse_call_options(words: Sequence[str], dtype: str, constants: str, is_bound: bool) -> None:
    if len(words) > 1:
        raise ParamError(f"expected one model and its --shape options, got {brief(words[1])}")
    if dtype != "float32" or constants or is_bound:
        raise ParamError("a model sets its own dtypes and constants: drop the option for them")


def read_shapes(texts: Sequence[str]) -> dict[str | None, tuple[int, ...]]:
    shapes: dict[str | None, tuple[int, ...]] = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if (name or None) in shapes:
            raise ParamError(f"got the shape of {brief(name) if name else 'the input'} twice")
        shapes[name or None] = read_shape("--shape", sizes)
    return shapes


@contextmanager
def needing_onnx() -> Iterator[None]:
    """Turn the failed import of an optional library into an error of one line."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise OpregError(str(error)) from None


# Examines a problem that is dispatched under these settings.
Examine = Callable[[Problem, Settings], Finding]
_Findings = dict[Problem, Finding]


def _findings(outline: "Outline", examine: Examine) -> _Findings:
    """Examine each distinct problem once."""
    from opreg.interop.onnx._engine.plans import settings_for

    settings, findings = current_settings(), {}
    steps = [*(layer.step for layer in outline.layers), *outline.other_steps]
    problems = {layer.call: settings for layer in outline.layers if layer.call}
    problems |= {s.problem: settings_for(s.problem, settings) for s in steps if s and s.problem}
    for number, (problem, own) in enumerate(problems.items(), 1):
        with working_on(f"{number}/{len(problems)} {problem}"):
            findings[problem] = examine(problem, own)
    return findings


def _call_fields(problem: Problem | None, findings: _Findings) -> dict[str, Any]:
    return problem_fields(problem) | findings[problem].fields if problem else {"chosen": None}


def _node_fields(step: "Row") -> list[dict[str, str]]:
    return [{"node": name, "op_type": op_type} for op_type, name in step.nodes]


def _layer_fields(layer: "Layer", findings: _Findings) -> dict[str, Any]:
    node = {"node": layer.name, "op_type": layer.op_type, "unsized": layer.unsized}
    step = None
    if layer.step and layer.call:
        step = {"nodes": _node_fields(layer.step)} | problem_fields(layer.call)
    # The shapes and parameters are the node's own, whatever a Session has turned or fused.
    stated = problem_fields(layer.problem) if layer.problem else {}
    return node | _call_fields(layer.call, findings) | stated | {"step": step}


def _step_fields(step: "Row", findings: _Findings) -> dict[str, Any]:
    nodes = _node_fields(step)
    outside = {"outside": None if step.problem else f"{step.kernel}: {step.note}"}
    return nodes[0] | {"nodes": nodes} | outside | _call_fields(step.problem, findings)


def _stands_for(step: "Row") -> str:
    return node_types([op_type for op_type, _ in step.nodes])


def _layer_row(layer: "Layer", findings: _Findings) -> tuple[str, ...]:
    kind = _stands_for(layer.step) if layer.step else layer.op_type
    node = (layer.name, kind, str(layer.data), str(layer.weight))
    if layer.call is None:
        return *node, "-", f"unknown size: {layer.unsized}"
    return *node, findings[layer.call].kernel, findings[layer.call].note


def _step_row(step: "Row", findings: _Findings) -> tuple[str, ...]:
    node = (step.nodes[0][1], _stands_for(step))
    if step.problem is None:
        return *node, "-", "-", step.kernel, step.note
    found = findings[step.problem]
    return *node, step.problem.operator, str(step.problem.output), found.kernel, found.note


def _print(path: str, outline: "Outline", findings: _Findings) -> None:
    from opreg.interop.onnx._preview import UNKNOWN

    layers, others, _ = outline
    steps = [step for step in others if step.kernel != UNKNOWN]
    distinct = len({layer.call for layer in layers} - {None})
    heading = f"{path}: convolutions: {len(layers)}, distinct problems: {distinct}"
    header = ("node", "type", "data", "weight", "kernel", "notes")
    if layers:
        print_report(Table((heading,), header, [_layer_row(each, findings) for each in layers]))
    if steps:
        header = ("node", "type", "operator", "output", "kernel", "notes")
        headings = ("" if layers else heading, f"other steps: {len(steps)}")
        print_report(Table(headings, header, [_step_row(each, findings) for each in steps]))
    if unknown := len(others) - len(steps):
        print(f"not shown, since their sizes depend on the data or are unknown: {unknown} nodes")


def _complain(outline: "Outline", findings: _Findings) -> None:
    layers, steps, refusal = outline
    if unsized := [layer.unsized for layer in layers if layer.unsized]:
        advice = printable(
            f"ONNX's shape inference cannot size {len(unsized)} of {len(layers)} convolutions: "
            f"give an inner tensor's size, as in --shape {unsized[0]}=SHAPE"
        )
        if len(unsized) == len(layers):
            raise OpregError(advice)
        print_complaint("warning", advice)
    if refusal:
        notice = f"these are the calls of OPS, since a Session cannot run the model: {refusal}"
        print_complaint("warning", printable(notice))
    calls = [((layer.op_type, layer.name), layer.call) for layer in layers]
    for (op_type, name), problem in (*calls, *((step.nodes[0], step.problem) for step in steps)):
        if problem is not None and (fault := findings[problem].fault):
            raise OpregError(f"{op_type} node {brief(name)}: {fault}")


def go_through(
    path: str, shapes: Sequence[str], is_for_ops: bool, examine: Examine, as_json: bool
) -> None:
    """Print a row for each convolution of a model, and for each other step."""
    with needing_onnx():
        from opreg.interop.onnx import Session  # noqa: F401 (it names the extra that is missing)
        from opreg.interop.onnx._outline import read_outline
    _registry.current().check_backend(path, current_settings().backend)
    with working_on(f"reading {path}"):
        outline = read_outline(path, read_shapes(shapes), is_for_ops)
    findings = _findings(outline, examine)
    if as_json:
        convolutions = [_layer_fields(each, findings) for each in outline.layers]
        steps = [_step_fields(each, findings) for each in outline.other_steps]
        print_json({"model": path, "convolutions": convolutions, "other_steps": steps})
    else:
        _print(path, outline, findings)
    _complain(outline, findings)
