"""Keeps a model's weights out of memory, except while they are read.

Kernels run on packed weights, but a Session needs the plain ones too: for another kernel, another
output or a pickle. The user's file may change at any time, so they are copied to a temporary file
that has no name, and that is mapped. Its pages come in when they are read, and `put_back` drops
them again. So to all other code, a weight is an ordinary array.
"""

import errno
import itertools
import logging
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from opreg.extend import Array

Content = bytes | memoryview

MIN_PART_BYTES = 2**16  # to read less brings in as much
_MIN_TOTAL_BYTES = 2**22  # less is not worth a file descriptor
_CHUNK_BYTES = 2**18  # stays in cache between the read and the write
_ALIGNMENT = 64


class Part(NamedTuple):
    """Bytes that are not copied yet. `chunks(n)` yields them, reading at most n at a time."""

    nbytes: int
    chunks: Callable[[int], Iterable[Content]]

    @classmethod
    def of(cls, content: Content) -> "Part":
        return cls(len(content), lambda _: [content])

    def whole(self) -> Content:
        chunks = list(self.chunks(self.nbytes))
        return chunks[0] if len(chunks) == 1 else b"".join(chunks)


class _Shelf(mmap.mmap):
    """A mapping whose pages can be dropped without loss."""


def _folder() -> str:
    """Prefer /var/tmp, since many systems keep /tmp in memory."""
    is_open = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if is_open and os.name == "posix" else tempfile.gettempdir()


def _copied(parts: Sequence[Part]) -> list[Content]:
    sizes = (part.nbytes + -part.nbytes % _ALIGNMENT for part in parts)
    (*starts, total), folder = itertools.accumulate(sizes, initial=0), _folder()
    if 2 * total > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, "they would take over half of the free space", folder)
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):
            with suppress(OSError):  # it only makes the writing quicker
                os.posix_fallocate(file.fileno(), 0, total)
        for start, part in zip(starts, parts, strict=True):
            file.seek(start)
            file.writelines(part.chunks(_CHUNK_BYTES))
        file.flush()
        whole = memoryview(_Shelf(file.fileno(), 0, access=mmap.ACCESS_READ))
    return [whole[start : start + part.nbytes] for start, part in zip(starts, parts, strict=True)]


def shelved(parts: Sequence[Part]) -> list[Content]:
    """Return the content of each part: on a new shelf where that pays, and otherwise in memory."""
    large = {index: part for index, part in enumerate(parts) if part.nbytes >= MIN_PART_BYTES}
    copies = {}
    if sum(part.nbytes for part in large.values()) >= _MIN_TOTAL_BYTES:
        try:
            copies = dict(zip(large, _copied(list(large.values())), strict=True))
        except OSError as error:
            logging.getLogger("opreg").warning(
                "opreg keeps a model's plain weights in memory, since no temporary file takes them "
                "(%s). Set TMPDIR to a folder that has room.",
                error,
            )
    return [copies.get(index) or part.whole() for index, part in enumerate(parts)]


def _owner(content: object) -> object:
    """Return the object whose memory a view lies in."""
    inner = content.obj if isinstance(content, memoryview) else getattr(content, "base", None)
    return content if inner is None else _owner(inner)


def is_stored(array: Array) -> bool:
    """Say whether an array is a view of a part's content, and so takes no memory of its own."""
    return isinstance(_owner(array), _Shelf | bytes)


def put_back(contents: Iterable[Array | Content | None]) -> None:
    """Drop the pages of the shelves that these lie on, if any. They stay valid."""
    if hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a mapped file's pages by itself
        for shelf in {each for each in map(_owner, contents) if isinstance(each, _Shelf)}:
            with suppress(OSError):  # the process may have locked its memory
                shelf.madvise(mmap.MADV_DONTNEED)


def shelved_arrays(arrays: Sequence[Array]) -> list[Array]:
    """Return read-only equals of some C-contiguous arrays."""
    contents = shelved([Part.of(array.reshape(-1).view(np.uint8).data) for array in arrays])
    pairs = zip(arrays, contents, strict=True)
    return [np.frombuffer(content, array.dtype).reshape(array.shape) for array, content in pairs]
