"""The nodes that run on NumPy directly.

A function takes the node's inputs in order and its attributes by keyword, and returns the output,
or a tuple of them. It may also take `opset`, and `random`, which gives the node's generator. A node
with an attribute that its function lacks is left to ONNX Runtime.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from opreg import DTypeError
from opreg.extend import Array

Function = TypeVar("Function", bound=Callable[..., Any])

Random = Callable[[], "np.random.Generator | np.random.RandomState"]

_TABLE: dict[str, tuple[Callable[..., Any], Callable[[ir.Node], bool]]] = {}


def computes(
    *op_types: str, when: Callable[[ir.Node], bool] = lambda _: True
) -> Callable[[Function], Function]:
    """Register the function of some types of node, or only of those for which `when` holds."""

    def register(function: Function) -> Function:
        _TABLE.update(dict.fromkeys(op_types, (function, when)))
        return function

    return register


@functools.cache
def _keywords(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


def _generator(seed: float | None) -> Random:
    """Without a seed, each run gets a new one, so that forked children do not draw alike."""
    if seed is None:
        return np.random.default_rng
    seeded = np.random.RandomState(int(np.nan_to_num(seed)) % 2**32)
    return lambda: seeded


def on_numpy(node: ir.Node, opset: int) -> Callable[..., Any] | None:
    if node.domain or node.op_type not in _TABLE:
        return None
    function, when = _TABLE[node.op_type]
    attributes = {name: each.value for name, each in node.attributes.items()}
    keywords = _keywords(function)
    if "opset" in keywords:
        attributes["opset"] = opset
    if "random" in keywords:
        attributes["random"] = _generator(attributes.pop("seed", None))
    if not (keywords.issuperset(attributes) and when(node)):
        return None
    return functools.partial(function, **attributes)


def check_alike(first: Array, *others: Array) -> None:
    """Refuse mixed dtypes, which NumPy would promote and ONNX forbids."""
    for other in others:
        if other.dtype != first.dtype:
            raise DTypeError(f"its inputs need one dtype, got {first.dtype} and {other.dtype}")
