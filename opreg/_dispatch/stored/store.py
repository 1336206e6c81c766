"""Keeps the tuned choices in a file that processes share, and caches it in this process."""

import functools
import os
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

from opreg import _registry
from opreg._config import cache_dir
from opreg._dispatch.stored import files
from opreg._dispatch.stored.files import Entries, Key, StoreError, Winner
from opreg._util.locks import ForkSafeLock
from opreg._util.tables import printable

LOCK_SECONDS = 30
_FOLDER_VARIABLES = ("OPREG_CACHE_DIR", "XDG_CACHE_HOME", "HOME")


class _View(NamedTuple):
    """The choices in force, and the state of the file from which they came."""

    stamp: Hashable
    entries: Entries


_lock = ForkSafeLock()
_view = _View(None, {})
_unsaved: dict[Path, Entries] = {}  # what was tuned here but could not be written
_reported: set[str] = set()


def location() -> Path:
    return _location_under(*map(os.environ.get, _FOLDER_VARIABLES))


@functools.lru_cache(maxsize=1)
def _location_under(*environment: str | None) -> Path:
    """Find the path once for each environment, as it takes longer than the rest of a dispatch."""
    return cache_dir() / "tunings.json"


def _stamp(path: Path) -> Hashable:
    if not os.access(path, os.F_OK):  # as is usual, and this is quicker than an exception
        return path, None
    try:
        status = path.stat()
    except OSError:
        return path, None
    return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(path: Path) -> Entries:
    if not os.path.exists(path):
        return {}
    try:
        return files.read(path)
    except StoreError as error:
        raise StoreError(
            f"{error}. It is ignored and left as it is: repair, move or delete it, "
            "or set OPREG_CACHE_DIR to another folder"
        ) from None


def _report_once(error: StoreError) -> None:
    with _lock:
        is_news = str(error) not in _reported
        _reported.add(str(error))
    if is_news:
        warnings.warn(printable(f"opreg: {error}"), RuntimeWarning, stacklevel=2)


def _refresh(path: Path) -> Entries:
    """Read the file again, and outdate the plans if the choices have changed."""
    global _view
    fault = None
    with _lock:
        stamp = _stamp(path)  # taken first, so that a write during the read is seen next time
        try:
            saved = _read(path)
        except StoreError as error:
            saved, fault = {}, error
        old, entries = _view, saved | _unsaved.get(path, {})
        _view = _View(stamp, entries)
    if old.stamp is not None and entries != old.entries:
        _registry.outdate_plans()
    if fault is not None:
        _report_once(fault)
    return entries


def in_force() -> Entries:
    """Return the choices that dispatch follows. It costs one stat while the file is unchanged."""
    path, view = location(), _view
    return view.entries if _stamp(path) == view.stamp else _refresh(path)


def everything() -> Entries:
    """Return the choices that `in_force` does, but raise if the file is unreadable."""
    path = location()
    return _read(path) | _unsaved.get(path, {})


def _update(path: Path, change: Callable[[Entries], Entries]) -> None:
    """Read, change and write the file, with other threads and processes locked out."""
    import filelock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{os.path.realpath(path)}.lock", timeout=LOCK_SECONDS):
            files.write(path, change(_read(path)), is_locked=True)
    except (OSError, NotImplementedError) as error:
        raise StoreError(f"the tuning file {path} cannot be written: {error}") from None


def add(new: Entries) -> None:
    """Store choices, in place of any for the same keys."""
    path = location()
    _update(path, lambda saved: saved | new)
    with _lock:
        _unsaved[path] = {key: won for key, won in _unsaved.get(path, {}).items() if key not in new}
    _refresh(path)


def remember(key: Key, winner: Winner) -> bool:
    """Put a choice in force. Return whether it was stored, or holds for this process alone."""
    try:
        add({key: winner})
    except StoreError as error:
        path = location()
        with _lock:
            _unsaved[path] = _unsaved.get(path, {}) | {key: winner}
        _report_once(error)
        _refresh(path)
        return False
    return True


def clear() -> None:
    path = location()
    if _read(path):
        _update(path, lambda saved: {})
    with _lock:
        _unsaved.pop(path, None)
    _refresh(path)
