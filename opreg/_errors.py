"""The errors that opreg raises, and helpers that build their messages."""

import reprlib
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from types import FrameType


class OpregError(Exception):
    """The base of every error that opreg raises."""


class ParamError(OpregError, ValueError):
    """A parameter or an argument is unknown, missing or out of range."""


class ShapeError(OpregError, ValueError):
    """The shapes disagree with each other or with the parameters."""


class DTypeError(OpregError, TypeError):
    """An array's type or dtype is not one that the operator takes."""


class UnknownOperatorError(OpregError):
    """No operator has this name."""


class NoKernelError(OpregError):
    """No kernel can run the problem, or the forced one cannot."""


class PluginError(OpregError):
    """A plugin raised, or broke the contract of a declaration or a kernel."""


class TooLargeError(ShapeError, MemoryError):
    """An array that a call needs does not fit in memory."""


def too_large(what: object, error: MemoryError) -> TooLargeError:
    """Turn a `MemoryError` into an error that is also a `ShapeError`, and names what was asked."""
    if isinstance(error, TooLargeError):
        return error
    return TooLargeError(f"{what} needs more memory than there is. {error}".rstrip())


def check_fits(nbytes: int) -> None:
    """Refuse a size that NumPy cannot even count, for which it raises no `MemoryError`."""
    if nbytes > sys.maxsize:
        raise MemoryError(f"It would take {nbytes:,} bytes")


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print integers of thousands of digits.
        return repr(x) if x.bit_length() < 128 else f"<an integer of {x.bit_length()} bits>"


_brief = _Brief()
_brief.maxstring = _brief.maxother = 80
_brief.maxtuple = _brief.maxlist = 14


def brief(value: object) -> str:
    """Show a user's value in a message, however large it is."""
    return _brief.repr(value)


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return the end of a message about a misspelt name, such as "did you mean 'stride'?"."""
    import difflib

    by_folded = {option.lower(): option for option in sorted(known)}
    typed = name[:100].lower() if isinstance(name, str) else ""
    if nearest := difflib.get_close_matches(typed, by_folded, n=1):
        return f"did you mean {by_folded[nearest[0]]!r}?"
    return "choose from " + ", ".join(by_folded.values()) if by_folded else "there are none"


class naming:
    """Start the message of any argument error inside the block with the operator's name.

    A name that is costly to make can be given as a function.
    """

    def __init__(self, operator: str | Callable[[], str]) -> None:
        self._operator = operator

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        name = self._operator if isinstance(self._operator, str) else self._operator()
        if isinstance(error, ParamError | ShapeError | DTypeError):
            if not str(error).startswith(f"{name}: "):
                error.args = (f"{name}: {error}",)
        elif isinstance(error, MemoryError):
            raise too_large(f"{name}: an input", error) from None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def raised_at(error: BaseException) -> str:
    """Return " (at FILE:LINE)" for the last line of a plugin that an error passed through, or "".

    That is where the plugin's author must look, even if the error began deep inside NumPy.
    """
    frames = list(traceback.walk_tb(error.__traceback__))
    bystanders = sys.stdlib_module_names | {"opreg", "pluggy", "numpy"}
    plugin = next((name for f, _ in frames if (name := _package(f)) not in bystanders), None)
    places = [f"{f.f_code.co_filename}:{line}" for f, line in frames if _package(f) == plugin]
    return f" (at {places[-1]})" if places else ""


def defined_at(function: object) -> str:
    """Return " (defined at FILE:LINE)" for a plugin's function, or "" if it has no source."""
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):
        function = vars(function).get("__init__")
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    return f" (defined at {code.co_filename}:{code.co_firstlineno})" if code else ""


def blame(culprit: str, error: Exception, function: object = None) -> PluginError:
    """Wrap an exception from a plugin's code in a `PluginError` that says whose it is, and where.

    `function` is what was called. It gives the place if the call never got inside it.
    """
    place = raised_at(error) or defined_at(function)
    return PluginError(f"{culprit} raised {type(error).__name__}: {error}{place}")
