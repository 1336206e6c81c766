"""Finds which algorithms can run a problem, and which of them is estimated to be fastest."""

import functools
import math
import pkgutil

from propcache import cached_property

from opreg import Op, Problem
from opreg.convolution import Geometry
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.correlation import correlation_of
from opreg_numba._conv.common.plans import Plan, cheapest
from opreg_numba._target.cpu import Cpu

_MAX_OFFSET = 2**40
_MAX_PHASES = 4096
# Under a smaller workspace a kernel still runs its smallest plan, if that takes no more than this.
WORKSPACE_FLOOR = 2**18
_op_class = functools.cache(pkgutil.resolve_name)


class Survey:
    """Each algorithm's plan for one problem, or its reason to decline. Both are found on demand."""

    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self._problem = problem
        self._work = correlation_of(problem, cpu)
        self._algorithms = ALGORITHMS[problem.operator]
        # With no output, or no image to sum over, there is nothing to plan.
        self.is_empty = 0 in problem.output.shape or Geometry.of(problem).batch == 0
        self._plans: dict[str, Plan] = {}
        self._shape_reasons: dict[str, str | None] = {}
        self._compared: list[str] = []
        self._reasons: dict[str, str | None] = {}

    def plan(self, name: str) -> Plan:
        """Return the best plan of an algorithm that can run the problem."""
        if name not in self._plans:
            candidates = self._algorithms[name].candidates(self._work)
            self._plans[name] = cheapest(candidates, self._work.workspace)
        return self._plans[name]

    @property
    def planned(self) -> list[str]:
        """The algorithms that `fastest` has compared, as their lower bounds had not lost."""
        return self._compared if self.fastest else []

    def op(self, name: str) -> Op:
        """Make the Op that runs an algorithm's best plan."""
        op: Op = _op_class(self._algorithms[name].op)(self._problem, self.plan(name))
        return op

    def why_unsupported(self, name: str) -> str | None:
        """Say why an algorithm cannot run the problem, if it cannot."""
        if name not in self._reasons:
            self._reasons[name] = self.why_wrong_shape(name) or self._why_too_large(name)
        return self._reasons[name]

    def why_wrong_shape(self, name: str) -> str | None:
        """Say why an algorithm could not run the problem in any amount of memory."""
        if name not in self._shape_reasons:
            self._shape_reasons[name] = self._find_wrong_shape(name)
        return self._shape_reasons[name]

    def _find_wrong_shape(self, name: str) -> str | None:
        work = self._work
        if self.is_empty:
            return None if name == "direct" else "an empty array"
        if work.phase_count > _MAX_PHASES:
            return f"holes in {work.phase_count} phases, more than {_MAX_PHASES}"
        if found := self._algorithms[name].why_unsupported(work):
            return found
        if max(max(a.stride, abs(a.dilate), abs(a.pad)) for a in work.axes) > _MAX_OFFSET:
            return f"a stride, dilation or pad above {_MAX_OFFSET}"
        return None

    def _why_too_large(self, name: str) -> str | None:
        work, algorithm = self._work, self._algorithms[name]
        if self.is_empty:
            return None
        # Small candidates come first, so this seldom works out more than one.
        limit = max(work.workspace, WORKSPACE_FLOOR)
        plans = [self._plans[name]] if name in self._plans else algorithm.candidates(work)
        if not any(plan.scratch_bytes <= limit for plan in plans):
            needed, allowed = self.plan(name).scratch_bytes / 2**20, limit / 2**20
            return f"a smallest tile of {needed:.2f} MB, where the workspace has {allowed:.2f}"
        return self.why_unsupported("direct") if algorithm.may_recompute else None

    def _handicapped(self, name: str, cycles: float) -> float:
        factor, extra = self._algorithms[name].handicap
        return cycles * factor + extra

    def cycles(self, name: str) -> float:
        """Return the estimate that an algorithm competes with, which includes its handicap."""
        return self._handicapped(name, self.plan(name).cycles)

    @cached_property
    def fastest(self) -> str:
        """The name of the cheapest algorithm that may run, among those that fit the workspace."""
        if self.is_empty:
            return "direct"
        work, is_strict = self._work, self._problem.accuracy == "strict"
        bounds = sorted(
            (
                self._handicapped(
                    name, estimate.shared_at_best(algorithm.least_cycles(work), work)
                ),
                name,
            )
            for name, algorithm in self._algorithms.items()
            if not (is_strict and algorithm.is_transform) and not self.why_wrong_shape(name)
        )
        # Planning takes time, so skip each algorithm whose lower bound has already lost.
        best = (math.inf, math.inf, "")
        for bound, name in bounds:
            if (work.workspace, bound) < best[:2]:
                scratch = max(self.plan(name).scratch_bytes, work.workspace)
                if not self.why_unsupported(name):
                    self._compared.append(name)
                    best = min(best, (scratch, self.cycles(name), name))
        return best[2]
