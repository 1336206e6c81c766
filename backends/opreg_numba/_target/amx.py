"""Finds out whether a process may use AMX, the matrix unit of Intel's recent servers.

It has eight registers, each a matrix of 16 rows of 64 bytes. One instruction adds the product of
two of them to a third. Where there is none, a twin in plain vector code does the same, slowly.
"""

import ctypes
import functools
import logging
import os
import sys
from enum import Enum
from typing import Any

from opreg_numba._target.features import is_allowed

SIDE = 16  # the rows of a register, and the 32-bit words in each
WIDTH = 2 * SIDE  # the rows and the columns whose sums are kept in registers
TERMS = 2 * SIDE  # the bfloat16s in a row
MARKS = 256  # the words in a map of the work that needs plain sums
FEATURES = ("amx-tile", "amx-bf16", "amx-int8")

_ARCH_PRCTL, _GET_SUPPORTED, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1021, 0x1023, 18


class Unit(Enum):
    """What runs the matrix instructions."""

    AMX = "AMX"
    TWIN = "its twin"


def pitch_of(depth: Any) -> Any:
    """Return the words from one row of a split left factor to the next: an odd number of lines."""
    return (depth + (TERMS - 1)) // TERMS * TERMS + SIDE


def _arch_prctl(request: int, argument: int) -> str | None:
    """Return the error, if there is one."""
    if sys.platform != "linux":
        return "opreg uses it only on Linux"
    words = map(ctypes.c_long, (_ARCH_PRCTL, request, argument))
    has_failed = ctypes.CDLL(None, use_errno=True).syscall(*words)
    return f"Linux refuses it ({os.strerror(ctypes.get_errno())})" if has_failed else None


def is_reported(features: set[str]) -> bool:
    """Say whether a CPU with AVX-512 seems to have AMX, given NumPy's names for its features."""
    # NumPy does not list it, and an old or sandboxed Linux does not either.
    if "AVX512FP16" in features:
        return True
    states = ctypes.c_uint64()
    _arch_prctl(_GET_SUPPORTED, ctypes.addressof(states))
    return bool(states.value >> _TILE_DATA & 1)


@functools.cache
def why_refused() -> str | None:
    """Ask for AMX. Linux grants it to all the threads of a process, and to its forked children."""
    if all(map(is_allowed, FEATURES)):
        reason = _arch_prctl(_REQUEST_PERMISSION, _TILE_DATA)
    else:
        reason = "Numba's settings leave it out"
    if reason:
        logging.getLogger("opreg").info("opreg does without AMX, since %s", reason)
    return reason


def why_missing(unit: Unit | None) -> str | None:
    """Say why a CPU's row has no matrix unit to use, if it has none."""
    if unit is None:
        return "a CPU without it"
    reason = why_refused() if unit is Unit.AMX else None
    return reason and f"none, since {reason}"


def usable(unit: Unit | None) -> Unit:
    """Return what runs a kernel for AMX. Where that is missing, the kernel was forced."""
    return Unit.TWIN if unit is None or why_missing(unit) else unit
