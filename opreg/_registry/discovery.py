"""Finds the installed plugins by their entry points."""

from collections.abc import Callable, Iterator
from typing import Any

from opreg._declare.hooks import Plugin, read_hooks
from opreg._errors import PluginError

_Add = Callable[[Plugin], None]


def _is_builtin(entry: Any) -> bool:
    return getattr(entry.dist, "name", None) == "opreg"


def load_entry_points(add: _Add) -> Iterator[tuple[str, str]]:
    """Add each entry point on its own, and yield the name and the reason of each failure."""
    from importlib.metadata import entry_points

    # Our own go first, so that a clash of names is blamed on the other plugin.
    ordered = sorted(
        entry_points(group="opreg"),
        key=lambda entry: (not _is_builtin(entry), entry.name, entry.value),
    )
    loaded = []
    for entry in ordered:
        name = f"{entry.name} ({entry.value})"
        try:
            loaded.append(read_hooks(entry.load(), name)._replace(is_builtin=_is_builtin(entry)))
        except (Exception, SystemExit) as error:
            yield name, f"{type(error).__name__}: {error}"
        else:
            _add_those_ready(loaded, add)  # at once: the next may call opreg as it is imported
    yield from _add_those_ready(loaded, add).items()


def _add_those_ready(waiting: list[Plugin], add: _Add) -> dict[str, str]:
    """Move plugins into the registry, and say why the rest cannot go in yet.

    A plugin waits for the one that declares the operator it serves.
    """
    refusals = {}
    for index, plugin in enumerate(waiting):
        try:
            add(plugin)
        except PluginError as error:
            refusals[plugin.name] = str(error)
        else:
            del waiting[index]
            return _add_those_ready(waiting, add)
    return refusals
