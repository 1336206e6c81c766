"""`opreg list`: prints what is registered."""

import inspect
from typing import Any

from opreg import _registry
from opreg._cli.output import AsJson, print_json, print_table
from opreg._declare.operator import Operator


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


def run(as_json: AsJson = False) -> None:
    """List operators, backends, kernels and failed plugins."""
    found = _inventory()
    if as_json:
        print_json(found)
        return
    print_table(("operator", "summary"), list(map(_operator_row, found["operators"])))
    print()
    print_table(
        ("backend", "kernel", "operator", "priority", "requires"),
        [_kernel_row(each["name"], k) for each in found["backends"] for k in each["kernels"]],
    )
    print('"any X": the kernel takes the option X. "every X": also its values added since 0.1.')
    if failed := found["failed_plugins"]:
        print()
        print_table(("failed plugin", "reason"), [(f["name"], f["reason"]) for f in failed])
