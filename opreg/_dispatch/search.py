"""Finds the kernel for a problem, and the rewrites that it needs.

Say that a kernel cannot pad, and the call has `pad=1`. The rewrite "pad explicitly" turns the
problem into one with `pad=0`, which the kernel can run. Such a chain of rewrites is a `Route`. For
each kernel, from the highest priority down, the search tries the shortest routes first. Where
several kernels of one priority apply, the lowest estimate wins.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from propcache import cached_property

from opreg._declare.conditions import Condition
from opreg._declare.kernel import Kernel
from opreg._declare.operator import Operator, Rewrite
from opreg._dispatch import bids
from opreg._dispatch.screening import (
    Namesakes,
    Screening,
    by_priority,
    screening_for,
    standing_refusals,
)
from opreg._errors import NoKernelError, PluginError, ShapeError, blame
from opreg._problem import Problem
from opreg._registry import Registry

# Returns the text of a reason. Building it can cost more than the choice, so it is put off.
_Reason = Callable[[], str]


class Route(NamedTuple):
    """A chain of rewrites. `problems` starts with the caller's and ends with the kernel's."""

    problems: tuple[Problem, ...]
    rewrites: tuple[Rewrite, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(rewrite.name for rewrite in self.rewrites)

    @property
    def distance(self) -> tuple[bool, int]:
        """A sort key: routes that stay within the operator come first, and then shorter ones."""
        return any(r.target and not r.lossless for r in self.rewrites), len(self.rewrites)


@dataclass(frozen=True)
class Verdict:
    """Whether one kernel can run one problem, and whether it would be chosen.

    Attributes:
        route: The shortest chain of rewrites by which the kernel can run it, or None if it cannot.
        objection: Why it would not run unless forced. Empty if it would.
    """

    kernel: Kernel
    route: Route | None
    objection: str

    @cached_property
    def bid(self) -> float:
        """The kernel's estimated seconds for the call, which are infinite if it gives none."""
        return bids.bid(self.kernel, self.route.problems) if self.route else bids.NO_BID


def _by_bid(verdict: Verdict) -> tuple[float, str]:
    return verdict.bid, verdict.kernel.name


def _miss_order(miss: tuple[list[_Reason], Route]) -> tuple[bool, int, int]:
    """Sort the routes that a kernel refused, so that the most helpful refusal is reported.

    That is the one with the fewest reasons. Of two such, it is the one after the lossless rewrites:
    "needs float32" would mislead, if float16 is widened anyway.
    """
    reasons, route = miss
    return route.distance[0], len(reasons), -sum(rewrite.lossless for rewrite in route.rewrites)


def _restated(rewrite: Rewrite, problem: Problem) -> Problem | None:
    try:
        return rewrite.restate(problem)
    except ShapeError:
        return None  # the simpler problem would pass a limit, as a padded copy of 2**63 elements
    except Exception as error:
        raise blame(
            f"{problem.operator}: the rewrite '{rewrite.name}'", error, rewrite.restate
        ) from error


def _blame_condition(
    kernel: Kernel, condition: Condition, problem: Problem, error: Exception
) -> PluginError:
    return blame(f"{problem.operator}: the condition '{condition}' of kernel {kernel.name}", error)


class Dispatch:
    """The choice of a kernel for one problem. Kernels are judged only as far as it takes.

    Args:
        granted: By a kernel's name, rewrites that count as if it had named them.
    """

    def __init__(
        self, registry: Registry, problem: Problem, granted: Mapping[str, Iterable[str]] = {}
    ) -> None:
        self._granted = granted
        self._registry = registry
        self._problem = problem
        self._restated: dict[tuple[Problem, int], Problem | None] = {}
        # The ids of the conditions that held, as a backend's kernels share most of theirs.
        self._passed: dict[Problem, set[int]] = {}
        self._screenings: dict[Problem, Screening] = {}
        self._found_routes: dict[frozenset[str], Iterator[Route]] = {}

    def choose(self, backend: str | None) -> Verdict:
        """Return the verdict of the kernel that runs, or raise `NoKernelError`."""
        chosen = next(self.winners(backend), None) or self._last_resort(backend)
        if (
            chosen is None
            and backend is not None
            and self._registry.operator(self._problem.operator)._is_helper
        ):
            # A forced backend need not know the helper operators of a gradient rule.
            self._registry.check_backend(self._problem.operator, backend)
            return self.choose(None)
        if chosen is None:
            raise NoKernelError(self._failure(backend))
        return chosen

    def winners(self, backend: str | None = None) -> Iterator[Verdict]:
        """Yield the best kernel of each priority at which some apply, from the highest down."""
        for peers in by_priority(self._registry, self._problem.operator, backend):
            if winner := self._best_of(peers):
                yield winner

    def _best_of(self, peers: list[Namesakes]) -> Verdict | None:
        if not all(kernel.estimate for same_name in peers for kernel in same_name):
            # A kernel with no estimate cannot be underbid, so it wins if it is the first by name.
            first = next(filter(None, map(self._preferred, peers)), None)
            if first is None or not first.kernel.estimate:
                return first
        return self._lowest_bidder(peers)

    def _lowest_bidder(self, peers: list[Namesakes]) -> Verdict | None:
        """Judge the kernels in the order of their lower bounds, until those have lost."""
        bounds = []
        for same_name in peers:
            for kernel, route in self._attempts(same_name, forced=False):
                if self._screening(route.problems[-1]).of(kernel, route.problems[-1])[1]:
                    bounds.append((bids.lower_bound(kernel, route.problems), same_name))
                    break
        best = None
        for bound, same_name in sorted(bounds, key=lambda pair: pair[0]):
            if best and bound and bound > best.bid:
                break
            if rival := self._preferred(same_name):
                best = min(best, rival, key=_by_bid) if best else rival
        return best

    def _last_resort(self, backend: str | None) -> Verdict | None:
        """Choose among the kernels that can run the problem, though their `prefers` fail."""

        def rank(verdict: Verdict) -> tuple[object, float]:
            return backend and verdict.route and verdict.route.distance, -verdict.kernel.priority

        able = [v for v in self._judge_all(backend, forced=backend is not None) if v.route]
        if not able:
            return None
        first = min(able, key=rank)
        peers = [verdict for verdict in able if rank(verdict) == rank(first)]
        return min(peers, key=_by_bid) if first.kernel.estimate and peers[1:] else first

    def _screening(self, problem: Problem) -> Screening:
        if problem not in self._screenings:
            self._screenings[problem] = screening_for(self._registry, problem)
        return self._screenings[problem]

    def force(self, name: str) -> Verdict | None:
        """Return how the kernel of this name runs when forced, if it exists and can."""
        same_name = next((same for same in self._kernels(name) if same[0].name == name), [])
        for forced in (False, True):
            if found := self._shortest_route(same_name, forced):
                return Verdict(*found, "")
        return None

    def can_run(self, kernel: Kernel) -> bool:
        """Say whether the kernel would run if forced, by rewrites if need be."""
        return self._shortest_route([kernel], forced=True) is not None

    def estimate(self, verdict: Verdict) -> float | None:
        """Return the seconds with which a kernel would compete, unforced, if it gives any."""
        competes = verdict.kernel.estimate and self._shortest_route([verdict.kernel], forced=False)
        return verdict.bid if competes and verdict.bid != bids.NO_BID else None

    def verdicts(self) -> list[Verdict]:
        """Judge every kernel that could bear on the problem, from the highest priority down."""
        return list(self._judge_all(None, forced=True))

    def _kernels(self, backend: str | None) -> Iterator[Namesakes]:
        return itertools.chain(*by_priority(self._registry, self._problem.operator, backend))

    def _preferred(self, same_name: Namesakes) -> Verdict | None:
        if found := self._shortest_route(same_name, forced=False):
            kernel, route = found
            if self._all_hold(kernel, kernel.prefers, route.problems[-1]):
                return Verdict(kernel, route, "")
        return None

    def _judge_all(self, backend: str | None, forced: bool) -> Iterator[Verdict]:
        for same_name in self._kernels(backend):
            if found := self._shortest_route(same_name, forced=False):
                kernel, route = found
                doubts = self._unmet(kernel, kernel.prefers, route.problems[-1])
                yield Verdict(kernel, route, "; ".join(f"prefers {doubt()}" for doubt in doubts))
            elif forced and (found := self._shortest_route(same_name, forced=True)):
                yield Verdict(*found, self._why_unsupported(same_name, forced=False))
            else:
                yield Verdict(same_name[0], None, self._why_unsupported(same_name, forced))

    def _attempts(self, same_name: Namesakes, forced: bool) -> Iterator[tuple[Kernel, Route]]:
        """Pair the kernels of one name with each route to their operator, shortest first."""
        granted = self._granted.get(same_name[0].name, ()) if same_name else ()
        requested = frozenset(granted).union(*[kernel.rewrites for kernel in same_name])
        for route in self._forced_routes if forced else self._shared_routes(requested):
            for kernel in same_name:
                if kernel.operator == route.problems[-1].operator:
                    yield kernel, route

    def _shortest_route(self, same_name: Namesakes, forced: bool) -> tuple[Kernel, Route] | None:
        for kernel, route in self._attempts(same_name, forced):
            if self._is_able(kernel, route.problems[-1]):
                return kernel, route
        return None

    def _why_unsupported(self, same_name: Namesakes, forced: bool) -> str:
        misses = (
            (list(self.unmet_requirements(kernel, route.problems[-1])), route)
            for kernel, route in self._attempts(same_name, forced)
        )
        nearest = min(misses, key=_miss_order, default=None)
        if nearest is None:
            return f"is a kernel of {same_name[0].operator}"
        reasons, route = nearest
        borrowed = f"as a {route.problems[-1].operator}, " if route.distance[0] else ""
        return borrowed + "; ".join(reason() for reason in reasons)

    @cached_property
    def _forced_routes(self) -> list[Route]:
        return sorted(self._routes(None), key=lambda route: route.distance)

    def _shared_routes(self, requested: frozenset[str]) -> Iterator[Route]:
        """Return `_routes`, of which each is found only once, when some kernel gets that far."""
        found = self._found_routes.get(requested) or self._routes(requested)
        self._found_routes[requested], routes = itertools.tee(found)
        return routes

    def _routes(self, requested: frozenset[str] | None) -> Iterator[Route]:
        """Yield a route to each problem that rewrites can produce, shortest first.

        It uses the lossless rewrites and those named in `requested`, or all if that is None.
        """
        routes, seen = [Route((self._problem,))], {self._problem}
        for route in routes:
            problem = route.problems[-1]
            rewrites = self._registry.operators[problem.operator].rewrites
            due = [each for each in rewrites if each.compulsory and self._simpler(each, problem)]
            if not due:
                yield route
            last = route.rewrites[-1] if route.rewrites else None
            if last and not last.target and not last.compulsory:
                # Chains keep the declared order, or their number would grow as a factorial.
                rewrites = rewrites[rewrites.index(last) + 1 :]
            for rewrite in due or rewrites:
                allowed = requested is None or rewrite.lossless or rewrite.name in requested
                may_recur = rewrite.target is None and not rewrite.compulsory
                if not allowed or (not may_recur and rewrite in route.rewrites):
                    continue
                simpler = self._simpler(rewrite, problem)
                if simpler is not None and simpler not in seen:
                    seen.add(simpler)
                    routes.append(Route((*route.problems, simpler), (*route.rewrites, rewrite)))

    def _simpler(self, rewrite: Rewrite, problem: Problem) -> Problem | None:
        if (problem, id(rewrite)) not in self._restated:
            self._restated[problem, id(rewrite)] = _restated(rewrite, problem)
        return self._restated[problem, id(rewrite)]

    def unmet_requirements(self, kernel: Kernel, problem: Problem) -> Iterator[_Reason]:
        """For each requirement that the problem fails, yield a function that returns the reason."""
        if kernel.name in self._registry.broken:
            yield partial(str, self._registry.broken[kernel.name])
            return
        for refusal in self._unmet(kernel, kernel.requires, problem):
            yield partial(lambda worded: f"needs {worded()}", refusal)
        for reason in standing_refusals(self._registry, kernel, problem):
            yield partial(str, reason)

    def _is_able(self, kernel: Kernel, problem: Problem) -> bool:
        """Say quickly whether there is no unmet requirement."""
        left, passes = self._screening(problem).of(kernel, problem)
        return self._all_hold(kernel, left, problem) and passes

    def _all_hold(self, kernel: Kernel, conditions: Iterable[Condition], problem: Problem) -> bool:
        operator = self._registry.operators[problem.operator]
        passed = self._passed.setdefault(problem, set())
        for condition in conditions:
            if id(condition) not in passed:
                try:
                    holds = condition._holds(operator, problem)
                except Exception as error:
                    raise _blame_condition(kernel, condition, problem, error) from error
                if not holds:
                    return False
                passed.add(id(condition))
        return True

    def _unmet(
        self, kernel: Kernel, conditions: Iterable[Condition], problem: Problem
    ) -> Iterator[_Reason]:
        operator, is_first = self._registry.operators[problem.operator], True
        passed = self._passed.setdefault(problem, set())

        def ask(question: Callable[[Operator, Problem], Any], condition: Condition) -> Any:
            try:
                return question(operator, problem)
            except Exception as error:
                raise _blame_condition(kernel, condition, problem, error) from error

        for condition in conditions:
            if id(condition) in passed:
                continue
            try:
                holds = ask(condition._holds, condition)
            except PluginError:
                if is_first:
                    raise
                continue  # a function may count on the conditions that stand before it
            if holds:
                passed.add(id(condition))
            else:
                is_first = False
                yield partial(ask, condition._refusal, condition)

    def _failure(self, backend: str | None) -> str:
        self._registry.check_backend(self._problem.operator, backend)
        verdicts = self.verdicts()
        lines = [
            f"{backend} cannot run {self._problem}"
            if backend
            else f"no kernel is chosen for {self._problem}"
        ]
        lines += [
            f"  {verdict.kernel.name} {verdict.objection}"
            for verdict in verdicts
            if backend in (None, verdict.kernel.name, verdict.kernel.backend)
        ] or [f"  {backend or 'the registry'} has no kernel for this operator"]
        able = [verdict.kernel.name for verdict in verdicts if verdict.route]
        lines.append(f"Kernels that can run it: {', '.join(able) or 'none'}")
        return "\n".join(lines)
