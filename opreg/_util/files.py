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
def replacing(path: Path, draft_suffix: str) -> Iterator[BinaryIO]:
    """Open a draft beside a file, which takes the file's place if the block succeeds."""
    check_regular(path)
    target = Path(os.path.realpath(path))  # a link stays a link
    draft = target.with_name(target.name + draft_suffix)
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace_patiently(draft, target)
    finally:
        with suppress(OSError):
            draft.unlink()
