"""Runs one node on ONNX's reference code, which is imported only if some node needs it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opreg.interop.onnx._engine.host.excerpt import Excerpt
from opreg.interop.onnx._engine.host.runner import Unsupported
from opreg.interop.onnx._reading.protos import one_line

NAME = "ONNX's reference code"


def _protected(given: Any) -> Any:
    """Return a view that cannot be written, since it may be a feed or a constant."""
    if isinstance(given, list):
        return list(map(_protected, given))
    if isinstance(given, np.ndarray):
        given = given.view()
        given.flags.writeable = False
    return given


def on_reference_code(excerpt: Excerpt) -> Callable[..., tuple[Any, ...]]:
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(excerpt.model())
    except Exception as error:  # it raises several unrelated types
        raise Unsupported(f"{NAME} says: {one_line(error)[:100]}") from None
    names = [excerpt.names[value] if value else "" for value in excerpt.inputs]

    def run(*inputs: Any) -> tuple[Any, ...]:
        feeds = {name: _protected(each) for name, each in zip(names, inputs, strict=True) if name}
        return tuple(evaluator.run(None, feeds))

    return run
