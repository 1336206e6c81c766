"""The disk cache of machine code: one checksummed file per routine, written atomically.

A file that is missing, damaged or of another format is a miss, and the routine is compiled again.
Files are named by all that their code depends on, so writers that race write the same thing.
"""

import functools
import hashlib
import warnings
from pathlib import Path

import opreg
from opreg.extend import replacing

_FORMAT = b"opreg-code-2"
_HEADER_BYTES = len(_FORMAT) + hashlib.sha256().digest_size


def path_of(key: str) -> Path:
    return opreg.cache_dir() / "numba" / f"{key}.bin"


def _header(path: Path, code: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(path.stem.encode() + code).digest()


def load(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    header, code = content[:_HEADER_BYTES], content[_HEADER_BYTES:]
    return code if header == _header(path, code) else None


def save(path: Path, code: bytes, *, warn: bool = True) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, is_cache=True) as file:
            file.write(_header(path, code) + code)
    except OSError as error:
        # Windows will not replace a file that is being read, but then a rival has stored it.
        if warn and load(path) is None:
            _warn_once(path.parent, error.strerror or str(error))


@functools.cache
def _warn_once(folder: Path, reason: str) -> None:
    warnings.warn(
        f"opreg cannot store compiled code in {folder} ({reason}), so each process compiles it "
        "again; set OPREG_CACHE_DIR to a folder that it can write",
        RuntimeWarning,
        stacklevel=2,
    )
