"""`opreg list` and `opreg describe`: print what is registered."""

import inspect
from dataclasses import asdict
from typing import Annotated, Any

import typer

from opreg import _registry
from opreg._cli.output import AsJson, print_json, print_table, print_text
from opreg._declare.operator import Operator
from opreg._registry.describe import describe, type_name
from opreg._util.tables import Table


def _operator_entry(operator: Operator) -> dict[str, Any]:
    return {
        "name": operator.name,
        "summary": inspect.cleandoc(operator.doc).split("\n")[0],
        "uses_kernels_of": list(operator._lossless_targets),
    }


def _inventory() -> dict[str, Any]:
    registry = _registry.current()
    backends: dict[str, list[dict[str, Any]]] = {}
    for kernel in sorted(_registry.kernels(), key=lambda kernel: (kernel.name, kernel.operator)):
        operator = registry.operators[kernel.operator]
        backends.setdefault(kernel.backend, []).append(
            {
                "name": kernel.name,
                "operator": kernel.operator,
                "priority": kernel.priority,
                "requires": [each._in_words(operator) for each in kernel.requires],
                "prefers": list(map(str, kernel.prefers)),
                "transform": kernel.transform,
            }
        )
    return {
        "operators": [_operator_entry(registry.operator(name)) for name in _registry.operators()],
        "backends": [{"name": name, "kernels": kernels} for name, kernels in backends.items()],
        "failed_plugins": [{"name": n, "reason": why} for n, why in registry.failures.items()],
    }


def _operator_row(operator: dict[str, Any]) -> tuple[str, ...]:
    notes = (f"Runs on the kernels of {name}." for name in operator["uses_kernels_of"])
    return operator["name"], " ".join((operator["summary"], *notes))


def _kernel_row(backend: str, kernel: dict[str, Any]) -> tuple[str, ...]:
    requires = "; ".join(kernel["requires"])
    return backend, kernel["name"], kernel["operator"], str(kernel["priority"]), requires


def run_list(as_json: AsJson = False) -> None:
    """List operators, backends, kernels and failed plugins."""
    found = _inventory()
    if as_json:
        print_json(found)
        return
    print_table(Table((), ("operator", "summary"), list(map(_operator_row, found["operators"]))))
    rows = [_kernel_row(each["name"], k) for each in found["backends"] for k in each["kernels"]]
    print_table(Table(("",), ("backend", "kernel", "operator", "priority", "requires"), rows))
    print('"any X": the kernel takes the option X. "every X": also its values added since 0.1.')
    if failed := [(each["name"], each["reason"]) for each in found["failed_plugins"]]:
        print_table(Table(("",), ("failed plugin", "reason"), failed))


def _declaration(operator: Operator) -> dict[str, Any]:
    return {
        "name": operator.name,
        "doc": inspect.cleandoc(operator.doc),
        "inputs": list(map(asdict, operator.inputs)),
        "params": [vars(param) | {"type": type_name(param)} for param in operator.params],
        "facts": {name: inspect.getdoc(fact) for name, fact in operator.facts.items()},
    }


def run_describe(
    operator: Annotated[str, typer.Argument(metavar="OPERATOR", help="Such as Convolution.")],
    as_json: AsJson = False,
) -> None:
    """Show an operator's inputs and parameters."""
    if as_json:
        print_json(_declaration(_registry.current().operator(operator)))
    else:
        print_text(describe(operator))
