"""One function for each operator, made from its declaration: `nd.Convolution(x, w, stride=2)`."""

import inspect as _inspect
import typing as _typing

from opreg import _errors, _problem, _registry
from opreg._declare import operator as _operator
from opreg._execute import invoke as _invoke
from opreg._registry import describe as _describe


def _signature(operator: _operator.Operator) -> _inspect.Signature:
    make = _inspect.Parameter
    inputs = [
        make(each.name, make.POSITIONAL_OR_KEYWORD, default=None if each.optional else make.empty)
        for each in operator.inputs
    ]
    defaults = {param.name: param.default for param in operator.params}
    defaults |= {"out": None, "accumulate": False, "backend": None}
    keywords = [make(name, make.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    return _inspect.Signature(inputs + keywords)


def _function(operator: _operator.Operator) -> _typing.Callable[..., _problem.Array]:
    name, invoke = operator.name, _invoke.invoke

    def call(*inputs: _typing.Any, **params: _typing.Any) -> _problem.Array:
        return invoke(name, *inputs, **params)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = _describe.docstring(operator)
    call.__dict__["__signature__"] = _signature(operator)
    return call


class _NoSuchFunctionError(_errors.UnknownOperatorError, AttributeError):
    """Lets `hasattr` work, and is still the error of a misspelt operator."""


def __getattr__(name: str) -> _typing.Callable[..., _problem.Array]:
    if name.startswith("_"):
        raise AttributeError(name)  # tools probe for such names, which must not start discovery
    try:
        operator = _registry.current().operator(name)
    except _errors.UnknownOperatorError as error:
        raise _NoSuchFunctionError(*error.args) from None
    # Kept as a global, since a module's __getattr__ is slow beside a tiny call.
    function = globals()[name] = _function(operator)
    return function


def _forget_functions() -> None:
    for name in list(globals()):
        if not name.startswith("_"):
            globals().pop(name, None)


_registry.on_change(_forget_functions)


def __dir__() -> list[str]:
    return _registry.operators()
