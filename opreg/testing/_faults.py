"""How a check says what it found."""

from typing import NamedTuple

MAX_SHOWN = 24  # a message lists the arrays if none has more elements than this


class MismatchError(Exception):
    """The kernel, or its operator, broke a rule."""


class CaveatError(MismatchError):
    """The author should know of this, but the kernel still passes."""


class Fault(NamedTuple):
    check: str
    message: str
    is_warning: bool = False
