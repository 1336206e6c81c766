"""Finds the kernel for a problem, and the rewrites that it needs.

The priorities are tried from the highest down, and each kernel by its shortest route first. Where
several kernels of one priority apply, the lowest estimate wins.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from propcache import cached_property

from opreg._declare.conditions import Condition
from opreg._declare.kernel import Kernel
from opreg._dispatch import bids
from opreg._dispatch.routes import Route, Routes
from opreg._dispatch.screening import (
    Namesakes,
    Screening,
    by_priority,
    screening_for,
    standing_refusals,
)
from opreg._errors import NoKernelError, PluginError, blame
from opreg._problem import Problem
from opreg._registry import Registry

# Returns the text of a reason. Building it can cost more than the choice, so it is put off.
_Reason = Callable[[], str]


@dataclass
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
        return bids.bid(self.kernel, self.route) if self.route else bids.NO_BID


def _by_bid(verdict: Verdict) -> tuple[float, str]:
    return verdict.bid, verdict.kernel.name


def _miss_order(miss: tuple[list[_Reason], Route]) -> tuple[bool, int, int]:
    """Sort the routes that a kernel refused, so that the most helpful refusal is reported.

    That is the one with the fewest reasons. Of two such, it is the one after the lossless rewrites:
    "needs float32" would mislead, if float16 is widened anyway.
    """
    reasons, route = miss
    return route.distance[0], len(reasons), -sum(rewrite.lossless for rewrite in route.rewrites)


class Dispatch:
    """The choice of a kernel for one problem. Kernels are judged only as far as it takes.

    Args:
        granted: Pairs of a kernel's name and a rewrite's, which counts as if the kernel named it.
    """

    def __init__(
        self, registry: Registry, problem: Problem, granted: Iterable[tuple[str, str]] = ()
    ) -> None:
        self._registry, self._problem, self._granted = registry, problem, frozenset(granted)
        self._routes = Routes(registry, problem)
        # The ids of the conditions that held, as a backend's kernels share most of theirs.
        self._passed: dict[Problem, set[int]] = {}
        self._screenings: dict[Problem, Screening] = {}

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
        for peers in self._by_priority(backend):
            if winner := self._best_of(peers):
                yield winner

    def _best_of(self, peers: list[Namesakes]) -> Verdict | None:
        if not all(map(attrgetter("bids"), peers)):
            # A kernel with no estimate cannot be underbid, so it wins if it is the first by name.
            first = next(filter(None, map(self._preferred, peers)), None)
            if first is None or not first.kernel.estimate:
                return first
        return self._lowest_bidder(peers)

    def _lowest_bidder(self, peers: list[Namesakes]) -> Verdict | None:
        """Judge the kernels in the order of their lower bounds, until those have lost."""
        best = None
        for bound, same_name in sorted(self._bounds(peers), key=itemgetter(0)):
            if best and bound and bound > best.bid:  # with no bound, the bid can wait for a rival
                break
            if rival := self._preferred(same_name):
                best = min(best, rival, key=_by_bid) if best else rival
        return best

    def _bounds(self, peers: list[Namesakes]) -> Iterator[tuple[float, Namesakes]]:
        """Yield each kernel's lower bound, by the first route that the screening leaves it."""
        for rewrites, group in itertools.groupby(peers, attrgetter("rewrites")):
            waiting = list(group)
            for route in self._routes.by(rewrites):
                problem, tried, waiting = route.problems[-1], waiting, []
                screening = self._screening(problem)
                for same_name in tried:
                    kernel = same_name.kernels.get(problem.operator)
                    if kernel and screening.of(kernel, problem).passes:
                        yield bids.lower_bound(kernel, route), same_name
                    else:
                        waiting.append(same_name)
                if not waiting:
                    break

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
        screening = self._screenings.get(problem)
        if screening is None:
            screening = self._screenings[problem] = screening_for(self._registry, problem)
        return screening

    def force(self, name: str) -> Verdict | None:
        """Return how the kernel of this name runs when forced, if it exists and can."""
        named = itertools.chain(*self._by_priority(name))
        same_name = next((same for same in named if same.first.name == name), None)
        found = same_name and (
            self._shortest_route(same_name, forced=False)
            or self._shortest_route(same_name, forced=True)
        )
        return Verdict(*found, "") if found else None

    def can_run(self, kernel: Kernel) -> bool:
        """Say whether the kernel would run if forced, by rewrites if need be."""
        return self._shortest_route(Namesakes.of([kernel]), forced=True) is not None

    def estimate(self, verdict: Verdict) -> float | None:
        """Return the seconds with which a kernel would compete, unforced, if it gives any."""
        competes = self._shortest_route(Namesakes.of([verdict.kernel]), forced=False)
        return verdict.bid if competes and verdict.bid != bids.NO_BID else None

    def verdicts(self) -> list[Verdict]:
        """Judge every kernel that could bear on the problem, from the highest priority down."""
        return list(self._judge_all(None, forced=True))

    def _by_priority(self, backend: str | None) -> list[list[Namesakes]]:
        return by_priority(self._registry, self._problem.operator, backend, self._granted)

    def _preferred(self, same_name: Namesakes) -> Verdict | None:
        if found := self._shortest_route(same_name, forced=False):
            kernel, route = found
            if self._all_hold(kernel, kernel.prefers, route.problems[-1]):
                return Verdict(kernel, route, "")
        return None

    def _judge_all(self, backend: str | None, forced: bool) -> Iterator[Verdict]:
        for same_name in itertools.chain(*self._by_priority(backend)):
            if found := self._shortest_route(same_name, forced=False):
                kernel, route = found
                doubts = self._unmet(kernel, kernel.prefers, route.problems[-1])
                yield Verdict(kernel, route, "; ".join(f"prefers {doubt()}" for doubt in doubts))
            elif forced and (found := self._shortest_route(same_name, forced=True)):
                yield Verdict(*found, self._why_unsupported(same_name, forced=False))
            else:
                yield Verdict(same_name.first, None, self._why_unsupported(same_name, forced))

    def _attempts(self, same_name: Namesakes, forced: bool) -> Iterator[tuple[Kernel, Route]]:
        """Pair the kernels of one name with each route to their operator, shortest first."""
        for route in self._routes.every if forced else self._routes.by(same_name.rewrites):
            if kernel := same_name.kernels.get(route.problems[-1].operator):
                yield kernel, route

    def _shortest_route(self, same_name: Namesakes, forced: bool) -> tuple[Kernel, Route] | None:
        for kernel, route in self._attempts(same_name, forced):
            left, passes = self._screening(route.problems[-1]).of(kernel, route.problems[-1])
            if passes and self._all_hold(kernel, left, route.problems[-1]):
                return kernel, route
        return None

    def _why_unsupported(self, same_name: Namesakes, forced: bool) -> str:
        misses = (
            (list(self.unmet_requirements(kernel, route.problems[-1])), route)
            for kernel, route in self._attempts(same_name, forced)
        )
        nearest = min(misses, key=_miss_order, default=None)
        if nearest is None:
            return f"is a kernel of {same_name.first.operator}"
        reasons, route = nearest
        borrowed = f"as a {route.problems[-1].operator}, " if route.distance[0] else ""
        return borrowed + "; ".join(reason() for reason in reasons)

    def unmet_requirements(self, kernel: Kernel, problem: Problem) -> Iterator[_Reason]:
        """For each requirement that the problem fails, yield a function that returns the reason."""
        if kernel.name in self._registry.broken:
            yield partial(str, self._registry.broken[kernel.name])
            return
        for refusal in self._unmet(kernel, kernel.requires, problem):
            yield partial(lambda worded: f"needs {worded()}", refusal)
        for reason in standing_refusals(self._registry, kernel, problem):
            yield partial(str, reason)

    def _all_hold(self, kernel: Kernel, conditions: Iterable[Condition], problem: Problem) -> bool:
        passed = self._passed.setdefault(problem, set())
        for condition in conditions:
            if id(condition) not in passed:
                if not self._ask(kernel, condition, condition._holds, problem):
                    return False
                passed.add(id(condition))
        return True

    def _unmet(
        self, kernel: Kernel, conditions: Iterable[Condition], problem: Problem
    ) -> Iterator[_Reason]:
        is_first = True
        for condition in conditions:
            try:
                holds = self._all_hold(kernel, [condition], problem)
            except PluginError:
                if is_first:
                    raise
                continue  # a function may count on the conditions that stand before it
            if not holds:
                is_first = False
                yield partial(self._ask, kernel, condition, condition._refusal, problem)

    def _ask(
        self, kernel: Kernel, condition: Condition, ask: Callable[..., Any], problem: Problem
    ) -> Any:
        try:
            return ask(self._registry.operators[problem.operator], problem)
        except Exception as error:
            culprit = f"{problem.operator}: the condition '{condition}' of kernel {kernel.name}"
            raise blame(culprit, error) from error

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
