"""Finds the problem, of plain sizes, by which a kernel and its way of working are chosen.

One choice then serves many sizes, and depends on no call before it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from opreg import _registry
from opreg._dispatch.inference import restate
from opreg._errors import OpregError
from opreg._problem import Problem, open_sizes, with_sizes
from opreg._sizes.size import Size, present
from opreg._sizes.templates import replaced

Expectation = Callable[[Size], int]

_COARSE = 256
_expectation: ContextVar[Expectation | None] = ContextVar("opreg_expectation", default=None)


@contextmanager
def expecting(expectation: Expectation | None) -> Iterator[None]:
    """Choose for the sizes that a caller expects, and not by the operators' own rules."""
    token = _expectation.set(expectation)
    try:
        yield
    finally:
        _expectation.reset(token)


def _expected(problem: Problem, expectation: Expectation) -> Problem | None:
    """Return the problem at the expected sizes, unless it has no such form.

    An axis of one element is planned in a way of its own, so that must not change.
    """
    with suppress(OpregError):
        guess = with_sizes(problem, expectation)
        sizes = zip(problem.output.shape, guess.output.shape, strict=True)
        is_alike = all(usual and (own == 1) == (usual == 1) for own, usual in sizes)
        if is_alike and restate(guess).output == guess.output:
            return guess
    return None


def typical(problem: Problem) -> Problem:
    """Return the problem of plain sizes that stands for this one when something is chosen.

    It is the problem itself if the operator has no `typical` rule.
    """
    if "_typical" not in vars(problem):
        vars(problem)["_typical"] = _typical(problem)
    found: Problem = vars(problem)["_typical"] or problem
    return found


def _typical(problem: Problem) -> Problem | None:
    rule, expectation = _registry.current().operators[problem.operator].typical, _expectation.get()
    is_open = bool(open_sizes(problem))
    if rule is None or (expectation is not None and not is_open):
        return None
    found = (expectation and _expected(problem, expectation)) or rule(problem)
    return found if is_open or found != problem else None


def size_class(size: int, exact: int, axes: int = 1) -> int:
    """Round a size to one that stands for its class: 49 to 64 all give 56.

    Each size up to `exact`, a power of two, is a class of its own. The next doubling has four
    classes, each later one has two, and from 256 on it has one. With `axes`, the size is a volume,
    and the side of a cube is returned.
    """
    low, high, now = 0, 1, present(size)
    while high**axes < now:
        top = 1 << high.bit_length() - 1
        parts = top if top < exact else 4 if top == exact else 2 if top < _COARSE else 1
        low, high = high, high + max(top // parts, 1)
    # This comparison keeps an open size's plan to its class.
    is_inside: bool = low**axes < size <= high**axes
    return (high if high <= 2 * exact else (low + high + 1) // 2) * is_inside


def scale(problem: Problem) -> float:
    """Return how many times as large as the typical one a problem's output now is."""
    own, usual = (
        math.prod(replaced(each.output.shape, present)) for each in (problem, typical(problem))
    )
    return float(own / usual) if own and usual else 1.0
