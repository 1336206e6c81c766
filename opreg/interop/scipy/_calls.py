"""Decides whether a call runs on opreg or goes back to SciPy.

Each function of the door is written as a translation: it reads the arguments, changes nothing,
and returns a function that does the work. To hand the call back, it returns `SMALL` or raises.
So SciPy judges every argument that is not understood here, and the user gets SciPy's own error.
"""

import functools
import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import opreg
from opreg.extend import Array, current_settings, registry

Translation = Callable[[], Any] | None
SMALL = None
# About what it takes to translate and plan a call of a new size.
PLANNING_NANOSECONDS = 180_000

_logger = logging.getLogger("opreg.interop.scipy")


def stand_in(
    module: ModuleType, name: str, translate: Callable[..., Translation], *fixed: Any
) -> Callable[..., Any]:
    """Make a stand-in for the function `name` of a SciPy module.

    `fixed` are the translation's first arguments, by which one translation serves several names.
    """
    original, translate = getattr(module, name), functools.partial(translate, *fixed)
    full_name = f"{module.__name__}.{name}"

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            work = translate(*args, **kwargs)
        except (TypeError, ValueError, LookupError, ArithmeticError) as reason:
            _logger.info("handed back to %s: %s", full_name, str(reason))
        else:
            if work is not SMALL:
                return work()
            _logger.debug("handed back to %s: the call is small", full_name)
        return original(*args, **kwargs)

    functools.update_wrapper(function, translate, (), ())  # for its signature
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = f"opreg.interop.{module.__name__}", original.__doc__
    return function


def is_small(nanoseconds: float) -> bool:
    """Say whether SciPy, which takes about this long, is done before opreg has made a plan."""
    return nanoseconds < PLANNING_NANOSECONDS and current_settings().backend is None


def as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        raise TypeError(f"a {type(value).__name__} is another library's array")
    return np.asarray(value)


def check_numbers(*arrays: Array) -> None:
    for array in arrays:
        if array.dtype.char not in "?bBhHiIlLqQfdFD":
            raise TypeError(f"no kernel takes the dtype {array.dtype}")
        if not array.size or not array.ndim:
            raise ValueError("an array is empty, or has no axes")


def forced_backend_lacks(operator: str) -> bool:
    if (forced := current_settings().backend) is None:
        return False
    registry().check_backend(operator, forced)
    return all(forced not in (each.name, each.backend) for each in opreg.kernels(operator))


def invoke(operator: str, *inputs: Any, **params: Any) -> Array:
    """Run an operator. As in a model, a forced backend need not have every one."""
    backend = "" if forced_backend_lacks(operator) else None
    return opreg.invoke(operator, *inputs, backend=backend, **params)
