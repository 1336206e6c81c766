"""Writes a file whole, or not at all."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def check_regular(path: Path) -> None:
    # Reading a pipe would hang, and renaming over a device would destroy it.
    if path.exists() and not path.is_file():
        raise OSError("it is not a regular file")


def _replace_patiently(draft: Path, target: Path) -> None:
    """Windows refuses to replace a file while anyone reads it, so try for about a second."""
    for attempt in range(7):
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(0.01 * 2**attempt)
    os.replace(draft, target)


@contextmanager
def replacing(path: Path, *, is_locked: bool = False, is_cache: bool = False) -> Iterator[BinaryIO]:
    """Open a draft beside a file, which takes the file's place if the block succeeds.

    Args:
        is_locked: There is no other writer. One draft's name then serves all, so that killed
            writers leave no pile of them.
        is_cache: The file can be made again, so wait neither for the disk nor for a reader.
    """
    check_regular(path)
    target = Path(os.path.realpath(path))  # a link stays a link
    mark = "" if is_locked else f".{os.urandom(8).hex()}"
    draft = target.with_name(f"{target.name}{mark}.draft")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            yield file
            if not is_cache:
                file.flush()
                os.fsync(file.fileno())
        (os.replace if is_cache else _replace_patiently)(draft, target)
    finally:
        with suppress(OSError):
            draft.unlink()
