"""Finds the chains of rewrites that turn a problem into simpler ones.

Say that a kernel cannot pad, and the call has `pad=1`. The rewrite "pad explicitly" turns the
problem into one with `pad=0`, which the kernel can run. Such a chain of rewrites is a `Route`.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from propcache import cached_property

from opreg._declare.operator import Rewrite
from opreg._errors import ShapeError, blame
from opreg._problem import Problem, identity_of
from opreg._registry import Registry


class Route(NamedTuple):
    """A chain of rewrites.

    Attributes:
        problems: They start with the caller's, and end with the kernel's.
        calls: How often the kernel runs, if it is given one group or one piece at a time.
    """

    problems: tuple[Problem, ...]
    rewrites: tuple[Rewrite, ...] = ()
    calls: int = 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(rewrite.name for rewrite in self.rewrites)

    @property
    def distance(self) -> tuple[bool, int]:
        """A sort key: routes that stay within the operator come first, and then shorter ones."""
        return any(r.target and not r.lossless for r in self.rewrites), len(self.rewrites)


class Routes:
    """The routes from one problem. Restating takes time, so each is found when first needed."""

    def __init__(self, registry: Registry, problem: Problem) -> None:
        self._operators, self._start = registry.operators, Route((problem,))
        self._restated: dict[tuple[int, int], Problem | None] = {}
        self._found: dict[frozenset[str], Iterator[Route]] = {}
        self._plain = [] if self._compulsory(problem) else [self._start]

    def by(self, requested: frozenset[str]) -> Iterator[Route]:
        """Yield those that use only the lossless rewrites and the named ones, shortest first."""
        yield from self._plain
        found = self._found.get(requested) or self._rewritten(requested)
        self._found[requested], routes = itertools.tee(found)
        yield from routes

    @cached_property
    def every(self) -> list[Route]:
        """Those that a forced kernel may take, the nearest first."""
        return sorted([*self._plain, *self._rewritten(None)], key=lambda route: route.distance)

    def _rewritten(self, requested: frozenset[str] | None) -> Iterator[Route]:
        routes, seen = [self._start], set(map(identity_of, self._start.problems))
        for route in routes:
            problem = route.problems[-1]
            rewrites, due = self._operators[problem.operator].rewrites, self._compulsory(problem)
            last = route.rewrites[-1] if route.rewrites else None
            if last and not due:
                yield route
            if last and not last.target and not last.compulsory:
                # Chains keep the declared order, or their number would grow as a factorial.
                rewrites = rewrites[rewrites.index(last) + 1 :]
            for rewrite in due or rewrites:
                allowed = requested is None or rewrite.lossless or rewrite.name in requested
                may_recur = rewrite.target is None and not rewrite.compulsory
                if not allowed or (not may_recur and rewrite in route.rewrites):
                    continue
                simpler = self._simpler(rewrite, problem)
                if simpler is not None and (key := identity_of(simpler)) not in seen:
                    seen.add(key)
                    steps = (*route.problems, simpler), (*route.rewrites, rewrite)
                    routes.append(Route(*steps, _calls(route.problems[0], simpler)))

    def _compulsory(self, problem: Problem) -> list[Rewrite]:
        rewrites = self._operators[problem.operator].rewrites
        return [each for each in rewrites if each.compulsory and self._simpler(each, problem)]

    def _simpler(self, rewrite: Rewrite, problem: Problem) -> Problem | None:
        if (key := (id(problem), id(rewrite))) not in self._restated:
            self._restated[key] = _restated(rewrite, problem)
        return self._restated[key]


def _restated(rewrite: Rewrite, problem: Problem) -> Problem | None:
    try:
        return rewrite.restate(problem)
    except ShapeError:
        return None  # the simpler problem would pass a limit, as a padded copy of 2**63 elements
    except Exception as error:
        raise blame(
            f"{problem.operator}: the rewrite '{rewrite.name}'", error, rewrite.restate
        ) from error


def _calls(whole: Problem, part: Problem) -> int:
    pairs = [(spec, part.inputs.get(name)) for name, spec in whole.inputs.items()]
    pairs.append((whole.output, part.output))
    sizes = [(math.prod(a.shape), math.prod(b.shape) or 1) for a, b in pairs if b]
    return max((int((2 * a + b) // (2 * b)) for a, b in sizes if 2 * a > 3 * b), default=1)
