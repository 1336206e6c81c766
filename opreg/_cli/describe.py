"""`opreg describe`: prints an operator's documentation."""

import inspect
from dataclasses import asdict
from typing import Annotated, Any

import typer

from opreg import _registry
from opreg._cli.output import AsJson, print_json, print_text
from opreg._declare.operator import Operator
from opreg._registry.describe import describe, type_name


def _declaration(operator: Operator) -> dict[str, Any]:
    return {
        "name": operator.name,
        "doc": inspect.cleandoc(operator.doc),
        "inputs": list(map(asdict, operator.inputs)),
        "params": [vars(param) | {"type": type_name(param)} for param in operator.params],
        "facts": {name: inspect.getdoc(fact) for name, fact in operator.facts.items()},
    }


def run(
    operator: Annotated[str, typer.Argument(metavar="OPERATOR", help="Such as Convolution.")],
    as_json: AsJson = False,
) -> None:
    """Show an operator's inputs and parameters."""
    if as_json:
        print_json(_declaration(_registry.current().operator(operator)))
    else:
        print_text(describe(operator))
