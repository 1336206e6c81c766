"""Checks a call on foreign arrays, without reading their data, on its way to their handler."""

from collections.abc import Mapping
from typing import Any

from opreg import _registry
from opreg._arrays import as_array
from opreg._config import Settings
from opreg._errors import ParamError, naming
from opreg._foreign import ArrayHandler, ForeignCall, handler_of
from opreg._inference import problem_of_call
from opreg._operator import split_arguments


def find_handler(positional: tuple[Any, ...], keywords: Mapping[str, Any]) -> ArrayHandler | None:
    return handler_of(_registry.current().handlers.values(), (*positional, *keywords.values()))


def as_any_array(name: str, value: Any) -> Any:
    """Leave a foreign array as it is, and view anything else as an ndarray."""
    handler = find_handler((value,), {})
    if handler is None:
        return as_array(name, value)
    if handler.check is not None:
        handler.check(name, value)
    return value


def foreign_call(
    name: str, positional: tuple[Any, ...], keywords: Mapping[str, Any], chosen: Settings
) -> ForeignCall:
    registry = _registry.current()
    operator = registry.operator(name)
    registry.check_backend(operator.name, chosen.backend)
    with naming(operator.name):
        given, params = split_arguments(operator, positional, keywords)
        arrays = {name: as_any_array(name, value) for name, value in given.items()}
        problem = problem_of_call(operator, arrays, params, chosen)
    config = {
        "backend": chosen.backend or "",
        "accuracy": chosen.accuracy,
        "num_threads": chosen.num_threads if chosen.threads_are_set else None,
    }
    return ForeignCall(problem=problem, inputs=arrays, config=config)


def hand_over(handler: ArrayHandler, call: ForeignCall, out: Any, accumulate: Any) -> Any:
    with naming(call.problem.operator):
        if out is not None or accumulate:
            raise ParamError(
                f"out= and accumulate= are for NumPy arrays, but an input is a "
                f"{handler.array_type}; use the array that the call returns"
            )
        return handler.invoke(call)
