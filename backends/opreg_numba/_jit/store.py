"""The disk cache of machine code: one checksummed file per routine, written atomically.

A file that is missing, damaged or of another format is a miss, and the routine is compiled again.
Files are named by all that their code depends on, so writers that race write the same thing.
"""

import contextlib
import functools
import hashlib
import os
import struct
import uuid
import warnings
from pathlib import Path

import opreg

_HEADER = struct.Struct("<12s32sQ")  # the format, a digest of the rest, the first part's length
_FORMAT = b"opreg-code-1"


def _path(key: str) -> Path:
    return opreg.cache_dir() / "numba" / f"{key}.bin"


def _digest(key: str, first: bytes, second: bytes) -> bytes:
    return hashlib.sha256(f"{key} {len(first)}".encode() + first + second).digest()


def load(key: str) -> tuple[bytes, bytes] | None:
    try:
        content = _path(key).read_bytes()
        version, digest, length = _HEADER.unpack_from(content)
    except (OSError, struct.error):
        return None
    first, second = content[_HEADER.size :][:length], content[_HEADER.size :][length:]
    return (first, second) if (version, digest) == (_FORMAT, _digest(key, first, second)) else None


def save(key: str, first: bytes, second: bytes) -> None:
    path = _path(key)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        header = _HEADER.pack(_FORMAT, _digest(key, first, second), len(first))
        partial.write_bytes(header + first + second)
        os.replace(partial, path)
    except OSError as error:
        # Windows will not replace a file that is being read, but then a rival has stored it.
        if load(key) is None:
            _warn_once(path.parent, error.strerror)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@functools.cache
def _warn_once(folder: Path, reason: str | None) -> None:
    warnings.warn(
        f"opreg cannot store compiled code in {folder} ({reason}), so each process compiles it "
        "again; set OPREG_CACHE_DIR to a folder that it can write",
        RuntimeWarning,
        stacklevel=2,
    )
