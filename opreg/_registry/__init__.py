"""Holds the current `Registry`, and replaces it when plugins come or go."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from opreg import _problem
from opreg._declare.hooks import Plugin, read_hooks
from opreg._declare.kernel import Kernel
from opreg._errors import PluginError, brief
from opreg._registry.discovery import load_plugins
from opreg._registry.snapshot import Registry as Registry
from opreg._registry.snapshot import by_priority
from opreg._util.collector import fewer_collections
from opreg._util.locks import ForkSafeLock
from opreg._util.tables import printable

_lock = ForkSafeLock()
_registry: Registry | None = None
_so_far: Registry | None = None  # what a plugin sees if it calls opreg while it is being loaded
_discoverer = 0  # the thread that last began to load the plugins
_listeners: list[Callable[[], None]] = []


def current() -> Registry:
    """Return what is registered now. After any change, this gives another object."""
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
    global _registry, _so_far, _discoverer
    with _lock:
        if known := _registry or _so_far:
            return known
        _discoverer, _so_far = threading.get_ident(), Registry()
        try:
            with fewer_collections(is_lasting=True):
                failures = dict(load_plugins(_add))
            _registry = registry = replace(_so_far, failures=failures)
        finally:
            _so_far = None
    for name, reason in failures.items():
        _warn(f"opreg skipped the plugin {name}: {reason}")
    return registry


def _forget_half_a_discovery() -> None:
    """A forked child starts afresh, if the thread that was loading the plugins is not its own."""
    global _so_far
    if _discoverer != threading.get_ident():
        _so_far = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_half_a_discovery)


def _add(plugin: Plugin) -> None:
    with _lock:
        registry = current()
        if all(other.source is not plugin.source for other in registry.plugins):
            _publish(registry.with_plugins((*registry.plugins, plugin)))


def _later_defaults(operator: str) -> Mapping[str, Any]:
    declared = current().operators.get(operator)
    return declared._later_defaults if declared else {}


_problem.later_defaults = _later_defaults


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
    """Return the operators' names, sorted. Those that start with _ are left out."""
    return current().listed()


def kernels(operator: str | None = None) -> list[Kernel]:
    """Return the kernels of one operator, or of all, from the highest priority down.

    An operator that a lossless rewrite turns into another has that one's kernels too.
    """
    registry = current()
    if operator is None:
        return [kernel for name in operators() for kernel in registry.kernels[name]]
    declared = registry.operator(operator)
    names = [registry.operator(name).name for name in (operator, *declared._lossless_targets)]
    return sorted((kernel for name in names for kernel in registry.kernels[name]), key=by_priority)
