"""Holds each kernel's conditions against a problem, and chooses one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opreg._conditions import Condition, matches
from opreg._errors import NoKernelError, ShapeError, blame
from opreg._kernel import Kernel
from opreg._operator import Rewrite
from opreg._problem import Problem
from opreg._registry import Registry


class Route(NamedTuple):
    """A chain of rewrites. `problems` starts with the caller's and ends with the kernel's."""

    problems: tuple[Problem, ...]
    rewrites: tuple[Rewrite, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(rewrite.name for rewrite in self.rewrites)


@dataclass(frozen=True)
class Verdict:
    """How one kernel stands with one problem.

    Attributes:
        route: The shortest way by which the kernel can run it, if there is one.
        objection: Why it would not run unless forced. Empty if it would.
    """

    kernel: Kernel
    route: Route | None
    objection: str


def _restated(rewrite: Rewrite, problem: Problem) -> Problem | None:
    try:
        return rewrite.restate(problem)
    except ShapeError:
        return None  # the simpler problem would pass a limit, as a padded copy of 2**63 elements
    except Exception as error:
        raise blame(f"{problem.operator}: the rewrite '{rewrite.name}'", error) from error


class Dispatch:
    """The choice of a kernel for one problem. Kernels are judged only as far as it takes."""

    def __init__(self, registry: Registry, problem: Problem) -> None:
        self._registry = registry
        self._problem = problem
        self._restated: dict[tuple[Problem, str], Problem | None] = {}

    def choose(self, backend: str | None) -> Verdict:
        """Return the verdict of the kernel that runs, or raise `NoKernelError`."""
        if backend is None:
            kernels = self._kernels()
            # A kernel that would rather not is still better than an error.
            able = (self._judge(namesakes, forced=False) for namesakes in kernels.values())
            chosen = self._unforced(kernels) or next((v for v in able if v.route), None)
        else:
            forced = self._kernels(backend)
            chosen = self._unforced(forced) or min(
                (verdict for verdict in self._judge_all(forced) if verdict.route),
                key=lambda verdict: len(verdict.route.rewrites) if verdict.route else 0,
                default=None,
            )
        if chosen is None:
            raise NoKernelError(self._failure(backend))
        return chosen

    def verdicts(self) -> list[Verdict]:
        """Judge every kernel that could bear on the problem, from the highest priority down."""
        return list(self._judge_all(self._kernels()))

    def _kernels(self, backend: str | None = None) -> dict[str, list[Kernel]]:
        """Group by name the kernels of the operator and of those that it can be rewritten to."""
        operators = [self._problem.operator]
        for name in operators:
            for rewrite in self._registry.operators[name].rewrites:
                if rewrite.target is not None and rewrite.target not in operators:
                    operators.append(rewrite.target)
        by_name: dict[str, list[Kernel]] = {}
        for kernel in (kernel for name in operators for kernel in self._registry.kernels[name]):
            if backend in (None, kernel.name, kernel.backend):
                by_name.setdefault(kernel.name, []).append(kernel)
        return dict(sorted(by_name.items(), key=lambda item: (-item[1][0].priority, item[0])))

    def _unforced(self, kernels: dict[str, list[Kernel]]) -> Verdict | None:
        for namesakes in kernels.values():
            verdict = self._judge(namesakes, forced=False)
            if not verdict.objection:
                return verdict
        return None

    def _judge_all(self, kernels: dict[str, list[Kernel]]) -> Iterator[Verdict]:
        for namesakes in kernels.values():
            verdict = self._judge(namesakes, forced=False)
            if verdict.route is None:
                forced = self._judge(namesakes, forced=True)
                kernel, objection = forced.kernel, verdict.objection
                verdict = Verdict(
                    kernel, forced.route, objection if forced.route else forced.objection
                )
            yield verdict

    def _judge(self, namesakes: list[Kernel], forced: bool) -> Verdict:
        """Find the shortest route to a kernel of this name. Failing that, give the nearest miss."""
        invited = {name for kernel in namesakes for name in kernel.rewrites}
        nearest: list[str] = []
        for route in self._routes(None if forced else invited):
            problem = route.problems[-1]
            for kernel in namesakes:
                if kernel.operator != problem.operator:
                    continue
                unmet = self._unmet_requirements(kernel, problem)
                if not unmet:
                    doubts = self._unmet(kernel, kernel.prefers, problem)
                    return Verdict(kernel, route, "; ".join(f"prefers {text}" for text in doubts))
                if not nearest or len(unmet) < len(nearest):
                    nearest = unmet
        reason = "; ".join(nearest) or f"is a kernel of {namesakes[0].operator}"
        return Verdict(namesakes[0], None, reason)

    def _routes(self, invited: set[str] | None) -> Iterator[Route]:
        """Yield each problem that rewrites can reach, nearest first. None invites them all."""
        routes, seen = [Route((self._problem,))], {self._problem}
        for route in routes:
            yield route
            problem = route.problems[-1]
            for rewrite in self._registry.operators[problem.operator].rewrites:
                allowed = invited is None or rewrite.lossless or rewrite.name in invited
                if not allowed or rewrite in route.rewrites:
                    continue
                if (problem, rewrite.name) not in self._restated:
                    self._restated[problem, rewrite.name] = _restated(rewrite, problem)
                simpler = self._restated[problem, rewrite.name]
                if simpler is not None and simpler not in seen:
                    seen.add(simpler)
                    routes.append(Route((*route.problems, simpler), (*route.rewrites, rewrite)))

    def _unmet_requirements(self, kernel: Kernel, problem: Problem) -> list[str]:
        if kernel.name in self._registry.broken:
            return [self._registry.broken[kernel.name]]
        operator = self._registry.operators[problem.operator]
        unmet = self._unmet(kernel, kernel.requires, problem)
        named = {test.name for condition in kernel.requires for test in condition._tests()}
        for param in operator.params:
            found = problem.params[param.name]
            is_hidden = param.opt_in and named.isdisjoint((param.name, *param.aliases))
            if is_hidden and not matches(param.default, found):
                unmet.append(f"{param.name} {param.default}, got {found}")
        if kernel.transform and problem.accuracy == "strict":
            unmet.append("accuracy standard, as it is a transform, got strict")
        if kernel.transform and problem.output.dtype.kind in "biu":
            unmet.append(f"a floating dtype, as it is a transform, got {problem.output.dtype}")
        return [f"needs {text}" for text in unmet]

    def _unmet(
        self, kernel: Kernel, conditions: Iterable[Condition], problem: Problem
    ) -> list[str]:
        operator = self._registry.operators[problem.operator]
        unmet: list[str] = []
        for condition in conditions:
            try:
                if not condition._holds(operator, problem):
                    unmet.append(condition._refusal(operator, problem))
            except Exception as error:
                # A function may count on the conditions that stand before it.
                if not unmet:
                    culprit = (
                        f"{operator.name}: the condition '{condition}' of kernel {kernel.name}"
                    )
                    raise blame(culprit, error) from error
        return unmet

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
