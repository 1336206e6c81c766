"""`invoke`: runs an operator by name, and caches the plan for the next such call."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, cast

from numpy import generic, ndarray

from opreg import _registry
from opreg._config import Settings, current_settings
from opreg._declare.array_handler import ArrayHandler, ForeignCall, handler_of
from opreg._declare.operator import Operator, split_arguments
from opreg._dispatch.inference import problem_of_call
from opreg._errors import ParamError, naming
from opreg._execute.families import Plans
from opreg._execute.plan import Plan
from opreg._problem import Array
from opreg._util.arrays import as_array
from opreg._util.literals import MAX_ITEMS
from opreg._util.plan_cache import PlanCache, params_key

_plans_by_call: PlanCache[Plan] = PlanCache()
_plans = Plans()
_registry.on_change(_plans_by_call.clear)
_registry.on_change(_plans.clear)


def invoke(
    operator: str,
    /,
    *inputs: Any,
    out: Any = None,
    accumulate: bool = False,
    backend: str | None = None,
    **params: Any,
) -> Array:
    """Run an operator by name. Every input is read afresh; `bind` packs constant ones once.

    Args:
        operator: The operator's name, such as "Convolution".
        *inputs: Its arrays, in order or by name.
        out: Where to put the result. It may be strided, and may overlap an input.
        accumulate: Add the finished result to `out`.
        backend: The backend or the kernel that must run.
        **params: The operator's parameters: see `describe(operator)`.

    Returns:
        `out`, or else a fresh C-contiguous array. An input of a type that has an `ArrayHandler`,
        such as a Dask array, gives an array of that type. Several outputs come as a tuple.
    """
    settings = current_settings(backend)
    key = call_key(operator, inputs, params, settings)
    plan = _plans_by_call.get(key)
    if plan is None or plan.registry is not _registry.current():
        if key is None and (handler := find_handler(inputs, params)):
            return invoke_foreign(handler, operator, inputs, params, settings, out, accumulate)
        plan, inputs = _plan_call(operator, inputs, params, settings, key)
    return plan.run([*inputs], out, accumulate)


def call_key(
    operator: str, inputs: tuple[Any, ...], params: dict[str, Any], settings: Settings
) -> Hashable:
    """Return a quick cache key, or None unless the inputs are ndarrays passed by position."""
    key: list[Any] = [operator, settings]
    for array in inputs:
        if type(array) is ndarray:
            key += (array.shape, array.dtype)
        elif array is None:
            key.append(None)
        else:
            return None
    if params:
        if (spelling := params_key(params)) is None:
            return None
        key.append(spelling)
    return tuple(key) if type(operator) is str else None


def _unwrapped(value: Any) -> Any:
    """Turn a NumPy parameter into a plain one, so that the call has a key."""
    is_small = isinstance(value, ndarray | generic) and value.size <= MAX_ITEMS
    return value.tolist() if is_small else value


def plain_call(
    operator: Operator,
    positional: tuple[Any, ...],
    keywords: dict[str, Any],
    read: Callable[[str, Any], Any] = as_array,
) -> tuple[dict[str, Array], tuple[Any, ...], dict[str, Any]]:
    """Return a call's inputs as `read` gives them, by name and in order, and its parameters."""
    given, params = split_arguments(operator, positional, keywords)
    arrays = {name: read(name, value) for name, value in given.items()}
    inputs = tuple(map(arrays.get, operator._input_names))
    while len(inputs) > len(positional) and inputs[-1] is None:
        inputs = inputs[:-1]
    return arrays, inputs, {name: _unwrapped(value) for name, value in params.items()}


def _plan_call(
    name: str, inputs: tuple[Any, ...], params: dict[str, Any], settings: Settings, key: Hashable
) -> tuple[Plan, tuple[Any, ...]]:
    """Return a call's plan, and its inputs as plain arrays in order. `key` is its `call_key`."""
    registry = _registry.current()
    operator = registry.operator(name)
    names = operator._input_names
    if key is not None and len(inputs) <= len(names) and params.keys().isdisjoint(names):
        arrays = {name: a for name, a in zip(names, inputs, strict=False) if a is not None}
    else:
        with naming(operator.name):
            arrays, inputs, params = plain_call(operator, inputs, params)
        key = call_key(operator.name, inputs, params, settings)
        plan = _plans_by_call.get(key)
        if plan is not None and plan.registry is registry:
            return plan, inputs
    plan = _plans.get(operator, arrays, params, settings)
    _plans_by_call.put(key or (plan.problem, settings), plan, plan.nbytes)
    return plan, inputs


def find_handler(positional: tuple[Any, ...], keywords: Mapping[str, Any]) -> ArrayHandler | None:
    """Return the handler of an argument that is another library's array, such as Dask's."""
    return handler_of(_registry.current().handlers.values(), (*positional, *keywords.values()))


def as_any_array(name: str, value: Any) -> Any:
    """Leave a foreign array as it is, and view anything else as an ndarray."""
    handler = find_handler((value,), {})
    if handler is None:
        return as_array(name, value)
    if handler.check is not None:
        handler.check(name, value)
    return value


def invoke_foreign(
    handler: ArrayHandler,
    name: str,
    positional: tuple[Any, ...],
    keywords: dict[str, Any],
    settings: Settings,
    out: Any,
    accumulate: Any,
) -> Array:
    """Check a call on another library's arrays, and pass it to their handler."""
    registry = _registry.current()
    operator = registry.operator(name)
    registry.check_backend(operator.name, settings.backend)
    config = {
        "backend": settings.backend or "",
        "accuracy": settings.accuracy,
        "num_threads": settings.num_threads if settings.threads_are_set else None,
    }
    with naming(operator.name):
        arrays, _, params = plain_call(operator, positional, keywords, as_any_array)
        problem = problem_of_call(operator, arrays, params, settings)
        if out is not None or accumulate:
            raise ParamError(
                f"out= and accumulate= are for NumPy arrays, but an input is of type "
                f"{handler.array_type}; use the array that the call returns"
            )
        call = ForeignCall(problem=problem, inputs=arrays, config=config)
        return cast(Array, handler.invoke(call))
