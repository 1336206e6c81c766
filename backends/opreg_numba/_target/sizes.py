"""Whole-number arithmetic on sizes."""

from typing import Any

_UNIT = 256
CACHE_LINE = 64
STREAMS = 4  # that a core must read side by side. One alone gets two thirds of the bandwidth.
LONGEST_MASKED = 2**30  # of a row that masks apply to, since they count in 32 bits


def ceil_div(total: int, part: int) -> int:
    return (total + (part - 1)) // part


def round_up(total: int, part: int) -> int:
    return (total + (part - 1)) // part * part


def times(count: Any, rate: float) -> Any:
    """Multiply and round down, in a way that leaves a size open."""
    return count * round(rate * _UNIT) // _UNIT
