"""`opreg list`."""

import inspect
from typing import Any

from opreg import _registry
from opreg._cli.output import AsJson, print_json, print_table


def _inventory() -> dict[str, Any]:
    registry = _registry.current()
    backends: dict[str, list[dict[str, Any]]] = {}
    for kernel in sorted(_registry.kernels(), key=lambda kernel: (kernel.name, kernel.operator)):
        backends.setdefault(kernel.backend, []).append(
            {
                "name": kernel.name,
                "operator": kernel.operator,
                "priority": kernel.priority,
                "requires": list(map(str, kernel.requires)),
                "prefers": list(map(str, kernel.prefers)),
                "transform": kernel.transform,
            }
        )
    docs = {name: inspect.cleandoc(registry.operator(name).doc) for name in _registry.operators()}
    return {
        "operators": [{"name": name, "summary": doc.split("\n")[0]} for name, doc in docs.items()],
        "backends": [{"name": name, "kernels": kernels} for name, kernels in backends.items()],
        "failed_plugins": [{"name": n, "reason": why} for n, why in registry.failures.items()],
    }


def _kernel_row(backend: str, kernel: dict[str, Any]) -> tuple[str, ...]:
    requires = "; ".join(kernel["requires"])
    return backend, kernel["name"], kernel["operator"], str(kernel["priority"]), requires


def run(as_json: AsJson = False) -> None:
    """List operators, backends, kernels and failed plugins."""
    found = _inventory()
    if as_json:
        print_json(found)
        return
    print_table(("operator", "summary"), [(o["name"], o["summary"]) for o in found["operators"]])
    print()
    print_table(
        ("backend", "kernel", "operator", "priority", "requires"),
        [_kernel_row(each["name"], k) for each in found["backends"] for k in each["kernels"]],
    )
    if failed := found["failed_plugins"]:
        print()
        print_table(("failed plugin", "reason"), [(f["name"], f["reason"]) for f in failed])
