"""Checks a call on another library's arrays, such as Dask's, and passes it to their handler."""

from collections.abc import Mapping
from typing import Any

from opreg import _registry
from opreg._config import Settings
from opreg._declare.array_handler import ArrayHandler, ForeignCall, handler_of
from opreg._declare.operator import split_arguments
from opreg._dispatch.inference import recalled_problem
from opreg._errors import ParamError, naming
from opreg._util.arrays import as_array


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
    name: str, positional: tuple[Any, ...], keywords: Mapping[str, Any], settings: Settings
) -> ForeignCall:
    registry = _registry.current()
    operator = registry.operator(name)
    registry.check_backend(operator.name, settings.backend)
    with naming(operator.name):
        given, params = split_arguments(operator, positional, keywords)
        arrays = {name: as_any_array(name, value) for name, value in given.items()}
        problem = recalled_problem(operator, arrays, params, settings)
    config = {
        "backend": settings.backend or "",
        "accuracy": settings.accuracy,
        "num_threads": settings.num_threads if settings.threads_are_set else None,
    }
    return ForeignCall(problem=problem, inputs=arrays, config=config)


def call_handler(handler: ArrayHandler, call: ForeignCall, out: Any, accumulate: Any) -> Any:
    with naming(call.problem.operator):
        if out is not None or accumulate:
            raise ParamError(
                f"out= and accumulate= are for NumPy arrays, but an input is of type "
                f"{handler.array_type}; use the array that the call returns"
            )
        return handler.invoke(call)
