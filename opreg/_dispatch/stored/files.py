"""Reads and writes a file of tunings whole, or not at all."""

from pathlib import Path

from opreg._dispatch.stored.entries import Entries, FormatError, decode, encode
from opreg._errors import OpregError
from opreg._util.files import check_regular, replacing

MAX_BYTES = 16 * 2**20


class StoreError(OpregError):
    """A file of tunings cannot be read or written."""


def _check_size(content: bytes) -> None:
    if len(content) > MAX_BYTES:
        raise OSError(f"it is over the limit of {MAX_BYTES // 2**20} MB")


def read(path: Path) -> Entries:
    try:
        check_regular(path)
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(content)
        return decode(content)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise StoreError(f"the tuning file {path} cannot be read: {why}") from None
    except FormatError as error:
        raise StoreError(f"the tuning file {path} {error}") from None


def write(path: Path, entries: Entries, draft_suffix: str) -> None:
    """Replace the file in one step, from a draft beside it that no other writer is using."""
    content = encode(entries)
    try:
        _check_size(content)
        with replacing(path, draft_suffix) as file:
            file.write(content)
    except (OSError, ValueError) as error:
        raise StoreError(f"the tuning file {path} cannot be written: {error}") from None
