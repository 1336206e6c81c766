"""Loads a routine's object code without LLVM, in the common case: x86-64 Linux, and no calls.

Such an object is one function and its constants, which the function finds by absolute addresses.
"""

import ctypes
import mmap
import os
import struct
import sys
from typing import NamedTuple

_X86_64 = 62
_PROGRAM_BITS, _SYMBOLS, _RELOCATIONS = 1, 2, 4
_WRITTEN, _ALLOCATED = 1, 2
_ABSOLUTE_64 = 1
_FUNCTION = 2

if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    applies_to: int
    alignment: int


def _sections(code: bytes) -> list[_Section]:
    start, count = struct.unpack_from("<Q12xH", code, 40)
    rows = struct.iter_unpack("<4xIQ8xQQ4xIQ8x", code[start : start + 64 * count])
    return [_Section(*row) for row in rows]


def load(code: bytes) -> int | None:
    """Return the address of the function, which stays for good, or None if this takes LLVM."""
    if sys.platform != "linux" or struct.unpack_from("<5s13xH", code) != (b"\x7fELF\x02", _X86_64):
        return None
    sections = _sections(code)
    contents = [code[each.offset : each.offset + each.size] for each in sections]
    places, size = {}, 0
    for number, section in enumerate(sections):
        if section.kind == _PROGRAM_BITS and section.flags & (_ALLOCATED | _WRITTEN) == _ALLOCATED:
            places[number] = size + -size % max(section.alignment, 1)
            size = places[number] + section.size

    [table] = (contents[n] for n, section in enumerate(sections) if section.kind == _SYMBOLS)
    symbols = list(struct.iter_unpack("<4xBxHQ8x", table))
    [entry] = (places[home] + value for kind, home, value in symbols if kind & 15 == _FUNCTION)
    pointers = {}
    for section, content in zip(sections, contents, strict=True):
        if section.kind == _RELOCATIONS and section.applies_to in places:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content):
                _, home, value = symbols[symbol]
                if kind != _ABSOLUTE_64 or home not in places:
                    return None
                pointers[places[section.applies_to] + offset] = places[home] + value + addend

    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for number, place in places.items():
        memory[place : place + len(contents[number])] = contents[number]
    for place, pointee in pointers.items():
        struct.pack_into("<Q", memory, place, base + pointee)
    rights = mmap.PROT_READ | mmap.PROT_EXEC
    if _libc.mprotect(ctypes.c_void_p(base), ctypes.c_size_t(size), rights):
        reason = os.strerror(ctypes.get_errno())
        raise ImportError(f"the system will not run generated code: {reason}")
    # Never unmapped: a daemon thread may be running the code while the interpreter ends.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    return int(base + entry)
