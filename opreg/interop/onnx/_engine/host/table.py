"""The nodes that run on NumPy directly.

A function takes the node's inputs in order and its attributes by keyword, and returns the output,
or a tuple of them. It may also take `opset`, and `random`, which gives the node's generator. A node
with an attribute that its function lacks is left to ONNX Runtime.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from opreg import DTypeError
from opreg.extend import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_SMALL = 2**13  # elements, for which NumPy takes about as long as handing them over

Inputs = Sequence[Any]
Random = Callable[[], "np.random.Generator | np.random.RandomState"]


class OnNumpy(NamedTuple):
    """A function for a node.

    Attributes:
        is_small: Says whether it keeps up with ONNX Runtime on some inputs.
    """

    compute: Callable[..., Any]
    is_small: Callable[[Inputs], bool]


_TABLE: dict[str, tuple[OnNumpy, Callable[[ir.Node], bool]]] = {}


def have_few_elements(inputs: Inputs) -> bool:
    return all(each is None or each.size <= _MAX_SMALL for each in inputs)


def never(inputs: Inputs) -> bool:
    """The `is_small` of a function that is there only because the reference code is wrong."""
    return False


def computes(
    *op_types: str,
    when: Callable[[ir.Node], bool] = lambda _: True,
    is_small: Callable[[Inputs], bool] = lambda _: True,
) -> Callable[[Function], Function]:
    """Register the function of some types of node, or only of those for which `when` holds."""

    def register(function: Function) -> Function:
        _TABLE.update(dict.fromkeys(op_types, (OnNumpy(function, is_small), when)))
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


def on_numpy(node: ir.Node, opset: int) -> OnNumpy | None:
    if node.domain or node.op_type not in _TABLE:
        return None
    (function, is_small), when = _TABLE[node.op_type]
    attributes = {name: each.value for name, each in node.attributes.items()}
    keywords = _keywords(function)
    if "opset" in keywords:
        attributes["opset"] = opset
    if "random" in keywords:
        attributes["random"] = _generator(attributes.pop("seed", None))
    if not (keywords.issuperset(attributes) and when(node)):
        return None
    return OnNumpy(functools.partial(function, **attributes), is_small)


def check_alike(first: Array, *others: Array) -> None:
    """Refuse mixed dtypes, which NumPy would promote and ONNX forbids."""
    for other in others:
        if other.dtype != first.dtype:
            raise DTypeError(f"its inputs need one dtype, got {first.dtype} and {other.dtype}")
