"""The nodes that run on NumPy directly.

A function takes the node's inputs in order and its attributes by keyword, and returns the output,
or a tuple of them. It gets the node's opset too, if it has the keyword `opset`. A node with an
attribute that its function lacks is left to the reference code.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir

from opreg._errors import DTypeError
from opreg._problem import Array

Function = TypeVar("Function", bound=Callable[..., Any])


class _Entry(NamedTuple):
    function: Callable[..., Any]
    when: Callable[[ir.Node], bool] | None


_TABLE: dict[str, _Entry] = {}


def computes(
    *op_types: str, when: Callable[[ir.Node], bool] | None = None
) -> Callable[[Function], Function]:
    """Register the function of some types of node, or only of those for which `when` holds."""

    def register(function: Function) -> Function:
        _TABLE.update(dict.fromkeys(op_types, _Entry(function, when)))
        return function

    return register


@functools.cache
def _keywords(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


def on_numpy(node: ir.Node, opset: int) -> Callable[..., Any] | None:
    entry = None if node.domain else _TABLE.get(node.op_type)
    if entry is None or not (entry.when is None or entry.when(node)):
        return None
    attributes = {name: each.value for name, each in node.attributes.items()}
    keywords = _keywords(entry.function)
    if not keywords.issuperset(attributes):
        return None
    if "opset" in keywords:
        attributes["opset"] = opset
    return functools.partial(entry.function, **attributes)


def check_alike(first: Array, *others: Array) -> None:
    """Refuse mixed dtypes, which NumPy would promote and ONNX forbids."""
    for other in others:
        if other.dtype != first.dtype:
            raise DTypeError(f"its inputs need one dtype, got {first.dtype} and {other.dtype}")
