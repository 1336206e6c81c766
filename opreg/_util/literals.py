"""Reads MXNet's string form of a value, such as "(3L, 3L)" or "True". Nothing is evaluated."""

import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from opreg._errors import ParamError, brief

MAX_TEXT_LENGTH = 1024
MAX_NESTING = 4
MAX_ITEMS = 64

_TOKEN = re.compile(r"[()\[\],]|[^()\[\],\s]+")
_INTEGER = re.compile(r"[+-]?[0-9]+l?")
_REAL = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "none": None}
_CLOSER = {"(": ")", "[": "]"}


def plain(value: Any) -> Any:
    """Reduce any spelling of a value to None, a bool, a number, a lower-case word or a tuple."""
    return _plain(value, 0, itertools.count())


def _plain(value: Any, depth: int, seen: Iterator[int]) -> Any:
    if next(seen) > MAX_ITEMS:
        raise ParamError(f"has more than {MAX_ITEMS} items")
    if isinstance(value, str):
        return _read_text(value, depth)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        return value.item()
    if not isinstance(value, tuple | list | range | np.ndarray):
        return value
    _check_nesting(depth)
    return tuple(_plain(item, depth + 1, seen) for item in value)


def _check_nesting(depth: int) -> None:
    if depth >= MAX_NESTING:
        raise ParamError(f"is nested more than {MAX_NESTING} deep")


def _read_text(text: str, depth: int) -> Any:
    if len(text) > MAX_TEXT_LENGTH:
        raise ParamError(f"is longer than {MAX_TEXT_LENGTH} characters")
    tokens = deque(_TOKEN.findall(text.lower()))
    try:
        items, had_comma = _read_items(tokens, None, depth)
    except SyntaxError:
        raise ParamError(f"cannot be read from {brief(text)}") from None
    return items[0] if len(items) == 1 and not had_comma else items


def _read_items(tokens: deque[str], closer: str | None, depth: int) -> tuple[tuple[Any, ...], bool]:
    """Read comma-separated values up to the closer, or to the end if there is none."""
    items: list[Any] = []
    commas = 0
    while (token := tokens.popleft() if tokens else None) != closer:
        if token == "," and commas < len(items):
            commas += 1
        elif token is None or token in ",)]" or commas < len(items):
            raise SyntaxError
        elif token in _CLOSER:
            _check_nesting(depth)
            items.append(_read_items(tokens, _CLOSER[token], depth + 1)[0])
        else:
            items.append(_read_atom(token))
    return tuple(items), commas > 0


def _read_atom(token: str) -> Any:
    if _INTEGER.fullmatch(token):
        return int(token.removesuffix("l"))
    if _REAL.fullmatch(token):
        return float(token)
    return _CONSTANTS.get(token, token)
