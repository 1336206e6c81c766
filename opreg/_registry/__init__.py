"""What is registered: the current snapshot, and the calls that read or replace it."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from opreg._declare.array_handler import ArrayHandler
from opreg._declare.hooks import Plugin, read_hooks
from opreg._declare.kernel import Kernel
from opreg._declare.operator import Operator
from opreg._errors import (
    NoKernelError,
    OpregError,
    PluginError,
    UnknownOperatorError,
    brief,
    suggestion,
)
from opreg._registry.discovery import load_entry_points
from opreg._util.locks import ForkSafeLock
from opreg._util.tables import printable


def _rank(kernel: Kernel) -> tuple[float, str]:
    return -kernel.priority, kernel.name


@dataclass(frozen=True, eq=False)
class Registry:
    """A snapshot of what is registered. Every change makes a new one, which outdates all plans.

    Attributes:
        kernels: For each operator, from the highest priority down.
        failures: Why each entry point that failed to load did so.
        broken: Why each kernel whose library failed to import did so, by the kernel's name.
        handlers: By the name of the array type that each takes.
    """

    plugins: tuple[Plugin, ...] = ()
    operators: dict[str, Operator] = field(default_factory=dict)
    kernels: dict[str, list[Kernel]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    handlers: dict[str, ArrayHandler] = field(default_factory=dict)

    def operator(self, name: str) -> Operator:
        if not isinstance(name, str) or name not in self.operators:
            hint = suggestion(name, _listed(self.operators))
            raise UnknownOperatorError(f"there is no operator {brief(name)}; {hint}")
        return self.operators[name]

    def check_backend(self, operator: str, backend: str | None) -> None:
        """Refuse a name that is no backend's and no kernel's."""
        everything = [kernel for ranked in self.kernels.values() for kernel in ranked]
        known = {name for kernel in everything for name in (kernel.name, kernel.backend)}
        if backend is not None and backend not in known:
            raise NoKernelError(
                f"{operator}: there is no backend or kernel {brief(backend)}; "
                + suggestion(backend, known)
            )

    def with_plugins(self, plugins: Iterable[Plugin]) -> "Registry":
        """Index these plugins in place of the present ones, or raise `PluginError`."""
        plugins = tuple(plugins)
        names = {kernel.name for plugin in plugins for kernel in plugin.kernels}
        broken = {name: reason for name, reason in self.broken.items() if name in names}
        new = replace(self, plugins=plugins, operators={}, kernels={}, broken=broken, handlers={})
        for plugin in new.plugins:
            for operator in plugin.operators:
                if operator.name in new.operators:
                    raise PluginError(f"plugin {plugin.name} repeats the operator {operator.name}")
                new.operators[operator.name], new.kernels[operator.name] = operator, []
            for handler in plugin.handlers:
                if handler.array_type in new.handlers:
                    raise PluginError(
                        f"plugin {plugin.name} repeats the handler of {handler.array_type}"
                    )
                new.handlers[handler.array_type] = handler
        for plugin in new.plugins:
            for kernel in plugin.kernels:
                new._add_kernel(plugin, kernel)
        for ranked in new.kernels.values():
            ranked.sort(key=_rank)
        return new

    def _add_kernel(self, plugin: Plugin, kernel: Kernel) -> None:
        try:
            operator = self.operator(kernel.operator)
            for condition in (*kernel.requires, *kernel.prefers):
                for test in condition._tests():
                    test.resolve(operator)
        except OpregError as error:
            raise PluginError(f"plugin {plugin.name}, kernel {kernel.name}: {error}") from error
        if any(other.name == kernel.name for other in self.kernels[operator.name]):
            raise PluginError(
                f"plugin {plugin.name} repeats the kernel name {kernel.name} for {operator.name}"
            )
        self.kernels[operator.name].append(kernel)


_lock = ForkSafeLock()
_registry: Registry | None = None
_so_far: Registry | None = None  # what a plugin sees if it calls opreg while it is being loaded
_listeners: list[Callable[[], None]] = []


def current() -> Registry:
    """Return the registry, discovering the installed plugins at the first use."""
    return _registry or _discover()


def _publish(registry: Registry) -> None:
    global _registry, _so_far
    if _so_far is None:
        _registry = registry
    else:
        _so_far = registry
    for listener in _listeners:
        listener()


def outdate_plans() -> None:
    """Make every call, bound ones too, choose its kernel again."""
    with _lock:
        _publish(replace(current()))


def on_change(listener: Callable[[], None]) -> None:
    """Call this function whenever the cached plans go out of date."""
    _listeners.append(listener)


def _warn(message: str) -> None:
    warnings.warn(printable(message), RuntimeWarning, stacklevel=2)


def _discover() -> Registry:
    global _registry, _so_far
    with _lock:
        if known := _registry or _so_far:
            return known
        _so_far = Registry()
        try:
            failures = dict(load_entry_points(_add))
            _registry = registry = replace(_so_far, failures=failures)
        finally:
            _so_far = None
    for name, reason in failures.items():
        _warn(f"opreg skipped the plugin {name}: {reason}")
    return registry


def _add(plugin: Plugin) -> None:
    with _lock:
        registry = current()
        if all(other.source is not plugin.source for other in registry.plugins):
            _publish(registry.with_plugins((*registry.plugins, plugin)))


def _listed(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("_"))


def mark_broken(kernel: Kernel, error: ImportError) -> None:
    """Take out of dispatch a kernel whose library cannot be imported. Warn once for a backend."""
    reason = f"failed to import its library: {error}"
    with _lock:
        registry = current()
        is_news = all(not name.startswith(f"{kernel.backend}.") for name in registry.broken)
        _publish(replace(registry, broken={**registry.broken, kernel.name: reason}))
    if is_news:
        _warn(f"opreg kernel {kernel.name} {reason}; other kernels run in its place")


def register(plugin: Any) -> None:
    """Add a module or an object that has `@opreg.hookimpl` functions, and clear the cached plans.

    A plugin that is refused raises `PluginError` and changes nothing.
    """
    _add(read_hooks(plugin, getattr(plugin, "__name__", type(plugin).__name__)))


def unregister(plugin: Any) -> None:
    """Remove a plugin that `register` added, and clear the cached plans."""
    with _lock:
        registry = current()
        kept = [other for other in registry.plugins if other.source is not plugin]
        if len(kept) == len(registry.plugins):
            raise PluginError(f"{brief(plugin)} is not registered")
        _publish(registry.with_plugins(kept))


def operators() -> list[str]:
    """Return the operators' names, sorted. Helpers, whose names start with _, are left out."""
    return _listed(current().operators)


def kernels(operator: str | None = None) -> list[Kernel]:
    """Return the kernels of one operator, or of all, from the highest priority down.

    An operator that a lossless rewrite turns into another has that one's kernels too.
    """
    registry = current()
    if operator is None:
        return [kernel for name in operators() for kernel in registry.kernels[name]]
    declared = registry.operator(operator)
    names = (declared.name, *declared._lossless_targets)
    return sorted((kernel for name in names for kernel in registry.kernels[name]), key=_rank)
