"""Says on a terminal what a long wait is for."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_PATIENCE_SECONDS = 0.5
_MAX_COLUMNS = 72  # a line that wraps cannot be erased

# What the command line sets, to have the news in its own status line.
listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
_waited = 0.0


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


def _write(line: str) -> None:
    with suppress(OSError, ValueError):
        print(f"{line}\r", end="", file=sys.stderr, flush=True)


@contextmanager
def progress(news: str) -> Iterator[None]:
    """Show one line on stderr while a slow step, such as compiling, runs. Then erase it.

    Nothing is shown unless stderr is a terminal, and such steps have taken half a second already.
    """
    global _waited
    line, start = "", time.monotonic()
    if show := listener.get():
        show(news)
    elif _waited >= _PATIENCE_SECONDS and _is_terminal():
        _write(line := f"opreg: {news}"[:_MAX_COLUMNS])
    try:
        yield
    finally:
        _waited += time.monotonic() - start
        if line:
            _write(" " * len(line))
