"""Reads a model's file without its large tensors, which protobuf would copy twice.

In protobuf's format, a message is a row of fields, and one that holds bytes or another message
starts with its length. So the tensors can be stepped over. Each leaves a token as its raw data.
"""

import functools
import io
import os
from collections.abc import Iterator
from typing import BinaryIO

from opreg.interop.onnx._reading.limits import MAX_NESTING
from opreg.interop.onnx._reading.protos import ModelError
from opreg.interop.onnx._reading.shelf import MIN_PART_BYTES, Content, Part

TOKEN_BYTES = 16  # random ones, so that no real data equals a token

# The fields that lead to the raw data of an initializer or an attribute, by their numbers.
_LEADS = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {4: "raw data", 9: "raw data"},  # a list of floats is stored as their raw data is
}
_MAX_DEPTH = 3 * (MAX_NESTING + 2)  # a subgraph lies in an attribute of a node
_NUMBER, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # the types of field
_RAW_DATA = 9 << 3 | _SIZED  # its key
_MAX_HEAD = 20  # bytes of a field's key and length


def chunks_of(file: BinaryIO, offset: int, nbytes: int, most: int) -> Iterator[bytes]:
    """Yield a stretch of a file, at most `most` bytes at a time."""
    try:
        file.seek(offset)
        while nbytes:
            if not (chunk := file.read(min(nbytes, most))):
                raise ModelError("the file was truncated while it was read")
            nbytes -= len(chunk)
            yield chunk
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}") from None


def _number_at(head: bytes, at: int) -> tuple[int, int]:
    """Return a number that is stored in seven bits to the byte, and where it ends."""
    number = shift = 0
    while head[at] > 127:
        number |= (head[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return number | head[at] << shift, at + 1


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)


def _large_fields(file: BinaryIO, at: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield the key of each, and where it starts, where its content starts, and where it ends.

    Whatever is damaged or unusual ends the search, and is for protobuf to judge.
    """
    while stop - at >= MIN_PART_BYTES:
        file.seek(at)
        head = file.read(_MAX_HEAD)
        try:
            key, used = _number_at(head, 0)
            if key & 7 in (_NUMBER, _SIZED):
                number, used = _number_at(head, used)
                length = number if key & 7 == _SIZED else 0
            else:
                length = _FIXED_BYTES[key & 7]
        except LookupError:
            return
        start, at = at, at + used + length
        if length >= MIN_PART_BYTES and at <= stop:
            yield key, start, start + used, at


def _stretch(file: BinaryIO, start: int, stop: int) -> Part:
    return Part(stop - start, functools.partial(chunks_of, file, start, stop - start))


def _rest_of(
    file: BinaryIO, kind: str, at: int, stop: int, parts: dict[bytes, Part], depth: int = 0
) -> bytes:
    if kind == "raw data":
        parts[token := os.urandom(TOKEN_BYTES)] = _stretch(file, at, stop)
        return token
    pieces: list[Content] = []
    for key, start, inside, end in _large_fields(file, at, stop) if depth < _MAX_DEPTH else ():
        if inner := _LEADS[kind].get(key >> 3):
            rest = _rest_of(file, inner, inside, end, parts, depth + 1)
            key = _RAW_DATA if inner == "raw data" else key
            pieces += _stretch(file, at, start).whole(), _encoded(key), _encoded(len(rest)), rest
            at = end
    return b"".join([*pieces, _stretch(file, at, stop).whole()])


def without_weights(file: BinaryIO) -> tuple[bytes, dict[bytes, Part]]:
    """Return the rest of a model, and the raw data that each token stands for."""
    parts: dict[bytes, Part] = {}
    return _rest_of(file, "model", 0, file.seek(0, io.SEEK_END), parts), parts
