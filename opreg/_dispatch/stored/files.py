"""Reads and writes a file of tunings whole, or not at all."""

import os
from contextlib import suppress
from pathlib import Path

from opreg._dispatch.stored.entries import Entries, FormatError, decode, encode
from opreg._errors import OpregError

MAX_BYTES = 16 * 2**20


class StoreError(OpregError):
    """A file of tunings cannot be read or written."""


def _check_regular(path: Path) -> None:
    # Reading a pipe would hang, and renaming over a device would destroy it.
    if path.exists() and not path.is_file():
        raise OSError("it is not a regular file")


def _check_size(content: bytes) -> None:
    if len(content) > MAX_BYTES:
        raise OSError(f"it is over the limit of {MAX_BYTES // 2**20} MB")


def read(path: Path) -> Entries:
    try:
        _check_regular(path)
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(content)
        return decode(content)
    except (OSError, ValueError) as error:
        raise StoreError(f"the tuning file {path} cannot be read: {error}") from None
    except FormatError as error:
        raise StoreError(f"the tuning file {path} {error}") from None


def write(path: Path, entries: Entries, draft_suffix: str) -> None:
    """Replace the file in one step, from a draft beside it that no other writer is using."""
    content = encode(entries)
    try:
        _check_regular(path)
        _check_size(content)
        target = Path(os.path.realpath(path))  # a link to a team's file stays a link
        _replace(target, target.with_name(target.name + draft_suffix), content)
    except (OSError, ValueError) as error:
        raise StoreError(f"the tuning file {path} cannot be written: {error}") from None


def _replace(target: Path, draft: Path, content: bytes) -> None:
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            draft.unlink()
