"""Picks, from many cases, the few that differ the most."""

from itertools import combinations
from typing import Any

from opreg._declare.params import leaves
from opreg._problem import Problem
from opreg.cases import Knobs

_VECTOR = 16


def _kind(value: Any) -> Any:
    """Lump together the values that a kernel is likely to treat alike."""
    items = list(leaves(value))
    if not items or any(type(item) is not int for item in items):
        return value
    return max(min(max(items), 2), -1), len(set(items)) > 1


def _traits(problem: Problem) -> set[Any]:
    """Return the pairs of traits, such as its dtype and its kind of stride, that a problem has."""
    shape = problem.output.shape
    traits = [(name, _kind(value)) for name, value in problem.params.items()]
    traits += [("dtype", problem.output.dtype), ("inputs", tuple(problem.inputs))]
    traits += [("axes", len(shape)), ("full", min(shape, default=0) > 1)]
    traits += [("last axis", (size > 1, size > _VECTOR)) for size in shape[-1:]]
    return set(combinations(traits, 2))


def most_varied(pool: list[tuple[Knobs, Problem]], count: int) -> list[Knobs]:
    """Pick `count` cases, each time the one that has the most pairs of traits not seen yet."""
    left = [(knobs, _traits(problem)) for knobs, problem in pool]
    picked: list[Knobs] = []
    covered: set[Any] = set()
    while left and len(picked) < count:
        knobs, traits = left.pop(max(range(len(left)), key=lambda i: len(left[i][1] - covered)))
        picked.append(knobs)
        covered |= traits
    return picked
