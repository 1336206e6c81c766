"""`invoke`: runs an operator by name, and caches the plan for the next such call."""

import weakref
from collections.abc import Hashable
from typing import Any, cast

from numpy import generic, ndarray

from opreg import _registry
from opreg._config import Settings, current_settings
from opreg._declare.operator import Operator, split_arguments
from opreg._dispatch.inference import problem_of_call
from opreg._errors import naming
from opreg._execute.foreign_calls import call_handler, find_handler, foreign_call
from opreg._execute.plan import Plan, make_plan
from opreg._problem import Array
from opreg._util.arrays import as_array
from opreg._util.literals import MAX_ITEMS
from opreg._util.plan_cache import PlanCache, params_key

_plans_by_call: PlanCache[Plan] = PlanCache()
# Calls that spell one problem in different ways share a plan.
_plans_by_problem: "weakref.WeakValueDictionary[Hashable, Plan]" = weakref.WeakValueDictionary()
_registry.on_change(_plans_by_call.clear)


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
        if handler := find_handler(inputs, params):
            call = foreign_call(operator, inputs, params, settings)
            return cast(Array, call_handler(handler, call, out, accumulate))
        plan, inputs = _plan_call(operator, inputs, params, settings)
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


def spelling_of(name: str, operator: Operator) -> str:
    """Return the name to cache a call under, so that the next by an alias finds it at once."""
    return name if type(name) is str else operator.name


def _unwrapped(value: Any) -> Any:
    """Turn a NumPy parameter into a plain one, so that the call has a key."""
    is_small = isinstance(value, ndarray | generic) and value.size <= MAX_ITEMS
    return value.tolist() if is_small else value


def plain_call(
    operator: Operator, positional: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[dict[str, Array], tuple[Any, ...], dict[str, Any]]:
    """Return a call's inputs as plain arrays, by name and then in order, and its parameters."""
    given, params = split_arguments(operator, positional, keywords)
    arrays = {name: as_array(name, value) for name, value in given.items()}
    inputs = tuple(map(arrays.get, operator._input_names))
    while len(inputs) > len(positional) and inputs[-1] is None:
        inputs = inputs[:-1]
    return arrays, inputs, {name: _unwrapped(value) for name, value in params.items()}


def _plan_call(
    name: str, positional: tuple[Any, ...], keywords: dict[str, Any], settings: Settings
) -> tuple[Plan, tuple[Any, ...]]:
    """Return a call's plan, and its inputs as plain arrays in order."""
    registry = _registry.current()
    operator = registry.operator(name)
    with naming(operator.name):
        arrays, inputs, params = plain_call(operator, positional, keywords)
        key = call_key(spelling_of(name, operator), inputs, params, settings)
        plan = _plans_by_call.get(key)
        if plan is not None and plan.registry is registry:
            return plan, inputs
        problem = problem_of_call(operator, arrays, params, settings)
    plan = _plans_by_problem.get((problem, settings))
    if plan is None or plan.registry is not registry:
        plan = _plans_by_problem[problem, settings] = make_plan(problem, settings)
    _plans_by_call.put(key or (problem, settings), plan, plan.nbytes)
    return plan, inputs
