"""Picks, from many cases, the few that differ the most."""

from itertools import combinations
from typing import Any

from opreg._declare.params import leaves
from opreg._problem import Problem
from opreg.testing._space import Knobs

_VECTOR = 16


def _kind(value: Any) -> Any:
    """Lump together the values that a kernel is likely to treat alike."""
    items = list(leaves(value))
    if not items or any(type(item) is not int for item in items):
        return value
    return max(min(max(items), 2), -1), len(set(items)) > 1


def _traits(problem: Problem) -> set[Any]:
    """Describe the normalised problem, in which a parameter that has no effect does not show."""
    shape = problem.output.shape
    traits = [(name, _kind(value)) for name, value in problem.params.items()]
    traits += [("dtype", problem.output.dtype), ("inputs", tuple(problem.inputs))]
    traits += [("axes", len(shape)), ("full", min(shape, default=0) > 1)]
    traits += [("last axis", (size > 1, size > _VECTOR)) for size in shape[-1:]]
    return set(combinations(traits, 2))


def most_varied(pool: list[tuple[Knobs, Problem]], count: int) -> list[Knobs]:
    """Take each time the case with the most pairs of traits that are not covered yet."""
    left = [(knobs, _traits(problem)) for knobs, problem in pool]
    chosen: list[Knobs] = []
    covered: set[Any] = set()
    while left and len(chosen) < count:
        knobs, traits = left.pop(max(range(len(left)), key=lambda i: len(left[i][1] - covered)))
        chosen.append(knobs)
        covered |= traits
    return chosen
