"""Shows, clears, exports and loads the choices that `opreg.tune` has stored.

Each function raises `OpregError`, and changes nothing, if a file is damaged, is from a newer
opreg, or cannot be written.
"""

import os as _os
import pathlib as _pathlib
import typing as _typing

from opreg import _errors
from opreg._dispatch.stored import files as _files
from opreg._dispatch.stored import store as _store

__all__ = ["clear", "export", "load", "show"]


def _as_path(path: object) -> _pathlib.Path:
    if not isinstance(path, str | _os.PathLike):
        raise _errors.ParamError(f"a tuning file is named by a path, got {_errors.brief(path)}")
    return _pathlib.Path(_os.fsdecode(path))


def show() -> list[dict[str, _typing.Any]]:
    """Return every choice, those for other CPUs too, as a dict of its fields in the file."""
    return _files.as_dicts(_store.everything())


def clear() -> None:
    """Forget every choice, so that priority decides again."""
    _store.clear()


def export(path: str | _os.PathLike[str]) -> None:
    """Write every choice to a file that `load` reads."""
    _files.write(_as_path(path), _store.everything())


def load(path: str | _os.PathLike[str]) -> None:
    """Store the choices of an exported file. They replace those for the same calls and CPU."""
    _store.add(_files.read(_as_path(path)))
