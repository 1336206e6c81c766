"""The hooks that a plugin implements, and `read_hooks`, which calls them."""

from collections.abc import Iterable
from inspect import signature
from typing import NamedTuple, TypeGuard

import pluggy

from opreg._declare.array_handler import ArrayHandler
from opreg._declare.kernel import Kernel
from opreg._declare.operator import Operator
from opreg._errors import PluginError, blame, brief

hookimpl = pluggy.HookimplMarker("opreg")
_hookspec = pluggy.HookspecMarker("opreg")


class _Hooks:
    @_hookspec
    def opreg_operators(self) -> Iterable[Operator]:
        """Return the operators that the plugin declares."""
        raise NotImplementedError

    @_hookspec
    def opreg_kernels(self) -> Iterable[Kernel]:
        """Return the kernels that the plugin offers."""
        raise NotImplementedError

    @_hookspec
    def opreg_array_handlers(self) -> Iterable[ArrayHandler]:
        """Return the plugin's handlers of other libraries' arrays."""
        raise NotImplementedError


class Plugin(NamedTuple):
    """What one plugin's hooks returned. `is_builtin` marks those that opreg itself installs."""

    name: str
    source: object
    operators: list[Operator]
    kernels: list[Kernel]
    handlers: list[ArrayHandler]
    is_builtin: bool = False


def _needs_instance(source: object) -> TypeGuard[type]:
    """Say whether a plugin is a class whose hooks take `self`, so that it needs an instance."""
    if not isinstance(source, type):
        return False
    names = [name for name in vars(_Hooks) if name.startswith("opreg_") and hasattr(source, name)]
    return not names or any(signature(getattr(source, name)).parameters for name in names)


def read_hooks(source: object, name: str) -> Plugin:
    manager = pluggy.PluginManager("opreg")
    manager.add_hookspecs(_Hooks)
    try:
        manager.register(source() if _needs_instance(source) else source)
        manager.check_pending()
        operators = [item for items in manager.hook.opreg_operators() for item in items]
        kernels = [item for items in manager.hook.opreg_kernels() for item in items]
        handlers = [item for items in manager.hook.opreg_array_handlers() for item in items]
    except Exception as error:
        raise blame(f"plugin {name}", error) from error
    if not any(hook.get_hookimpls() for hook in vars(manager.hook).values()):
        raise PluginError(f"plugin {name} has no function marked with @opreg.hookimpl")
    for items, expected in ((operators, Operator), (kernels, Kernel), (handlers, ArrayHandler)):
        for item in items:
            if not isinstance(item, expected):
                raise PluginError(f"plugin {name} gave {brief(item)} as a {expected.__name__}")
    return Plugin(name, source, operators, kernels, handlers)
