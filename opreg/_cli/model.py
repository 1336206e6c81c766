"""`opreg explain` and `opreg tune` on an ONNX model."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from opreg import _registry
from opreg._cli.call import read_shape
from opreg._cli.output import print_complaint, print_json, print_report, problem_fields, working_on
from opreg._config import config
from opreg._errors import OpregError, ParamError, brief
from opreg._problem import Problem
from opreg._util.tables import Table, printable

if TYPE_CHECKING:
    from opreg.interop.onnx._layer import Layer

Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="[NAME=]SHAPE", help="The size of a model's input, as in x=1x3x224x224."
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


def _read_shapes(texts: Sequence[str]) -> dict[str | None, tuple[int, ...]]:
    shapes: dict[str | None, tuple[int, ...]] = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if (name or None) in shapes:
            raise ParamError(f"got the shape of {brief(name) if name else 'the input'} twice")
        shapes[name or None] = read_shape("--shape", sizes)
    return shapes


def _read_layers(path: str, shapes: Sequence[str]) -> list["Layer"]:
    try:
        from opreg.interop.onnx._layers import read_layers
    except ModuleNotFoundError as error:
        raise OpregError(str(error)) from None
    return read_layers(path, _read_shapes(shapes))


def _fields(layer: "Layer", findings: dict[Problem, Finding]) -> dict[str, Any]:
    node = {"node": layer.name, "op_type": layer.op_type, "unsized": layer.unsized}
    if layer.problem is None:
        return node | {"chosen": None}
    return node | problem_fields(layer.problem) | findings[layer.problem].fields


def _row(layer: "Layer", findings: dict[Problem, Finding]) -> tuple[str, ...]:
    node = (layer.name, layer.op_type, str(layer.data), str(layer.weight))
    if layer.problem is None:
        return *node, "-", f"unknown size: {layer.unsized}"
    return *node, findings[layer.problem].kernel, findings[layer.problem].note


def go_through(
    path: str, shapes: Sequence[str], examine: Callable[[Problem], Finding], as_json: bool
) -> None:
    """Print a row for each convolution of a model, calling `examine` once per distinct problem."""
    layers = _read_layers(path, shapes)
    problems = dict.fromkeys(layer.problem for layer in layers if layer.problem is not None)
    findings = {}
    for number, problem in enumerate(problems, 1):
        with working_on(f"{number}/{len(problems)} {problem}"), config(accuracy=problem.accuracy):
            findings[problem] = examine(problem)
    if as_json:
        print_json({"model": path, "convolutions": [_fields(each, findings) for each in layers]})
    else:
        heading = f"{path}: convolutions: {len(layers)}, distinct problems: {len(problems)}"
        header = ("node", "type", "data", "weight", "kernel", "notes")
        print_report(Table((heading,), header, [_row(layer, findings) for layer in layers]))
    if unsized := [layer.unsized for layer in layers if layer.unsized]:
        advice = printable(
            f"ONNX's shape inference cannot size {len(unsized)} of {len(layers)} convolutions: "
            f"give an inner tensor's size, as in --shape {unsized[0]}=SHAPE"
        )
        if not problems:
            raise OpregError(advice)
        print_complaint("warning", advice)
    for layer in layers:
        if layer.problem is not None and (fault := findings[layer.problem].fault):
            raise OpregError(f"{layer.op_type} node {brief(layer.name)}: {fault}")
