"""Plans each algorithm for a problem, as far as dispatch asks: whether it can run, and how fast."""

import functools
import itertools
import math
import pkgutil
from collections.abc import Iterator

from opreg import Op, Problem
from opreg.convolution import Geometry
from opreg_numba._conv.algorithms import ALGORITHMS
from opreg_numba._conv.common import estimate
from opreg_numba._conv.common.algorithm import Algorithm
from opreg_numba._conv.common.correlation import Correlation, correlation_of
from opreg_numba._conv.common.plans import Plan, cheapest
from opreg_numba._conv.common.resizing import is_alike, leaves_room
from opreg_numba._target.cpu import Cpu

_MAX_OFFSET = 2**40
_MAX_PHASES = 4096
# Under a smaller workspace a kernel still runs its smallest plan, if that takes no more than this.
WORKSPACE_FLOOR = 2**18
# Such a plan should run only if no other keeps to the workspace.
_OVERSIZE_HANDICAP = 10
_op_class = functools.cache(pkgutil.resolve_name)


def why_wrong_shape(algorithm: Algorithm, work: Correlation) -> str | None:
    """Say why an algorithm could not run a correlation in any amount of memory."""
    if work.phase_count > _MAX_PHASES:
        return f"holes in {work.phase_count} phases, more than {_MAX_PHASES}"
    if found := algorithm.why_unsupported(work):
        return found
    if max(max(a.stride, abs(a.dilate), abs(a.pad)) for a in work.axes) > _MAX_OFFSET:
        return f"a stride, dilation or pad above {_MAX_OFFSET}"
    return None


class Planner:
    """Each algorithm's plan for one problem, or its reason to decline. Both are found on demand."""

    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self._problem = problem
        self._work = correlation_of(problem, cpu)
        self._algorithms = ALGORITHMS[problem.operator]
        # With no output, or no image to sum over, there is nothing to plan.
        self.is_empty = 0 in problem.output.shape or Geometry.of(problem).batch == 0
        self._plans: dict[str, Plan] = {}
        self._found: dict[str, Iterator[Plan]] = {}
        self._bounds: dict[str, float] = {}  # of those that take the shape
        self._reasons: dict[str, str | None] = {}

    def plan(self, name: str) -> Plan:
        """Return the best plan of an algorithm that can run the problem."""
        if name not in self._plans:
            self._plans[name] = cheapest(self._candidates(name), self._work.workspace)
        return self._plans[name]

    def _candidates(self, name: str) -> Iterator[Plan]:
        """Take over an algorithm's plans. Threads share a planner, but cannot share an iterator."""
        return self._found.pop(name, None) or iter(self._algorithms[name].candidates(self._work))

    def _any_fits(self, name: str, limit: int) -> bool:
        """Small candidates come first, so this seldom works out more than one."""
        if name in self._plans:
            return self._plans[name].scratch_bytes <= limit
        seen, plans = [], self._candidates(name)
        for plan in plans:
            seen.append(plan)
            if plan.scratch_bytes <= limit:
                break
        self._found[name] = itertools.chain(seen, plans)  # so that none is worked out twice
        return any(plan.scratch_bytes <= limit for plan in seen)

    def op(self, name: str) -> Op:
        """Make the Op that runs an algorithm's best plan."""
        op: Op = _op_class(self._algorithms[name].op)(self._problem, self.plan(name))
        return op

    def is_roomy(self, name: str) -> bool:
        """Say whether an algorithm runs the problem in far less memory than it may take."""
        return not (self.is_empty or self.why_unsupported(name)) and leaves_room(self.plan(name))

    def resized_op(self, name: str, problem: Problem) -> Op | None:
        """Make an Op for the same layer at other sizes by this one's plan, if that suits them."""
        algorithm, work = self._algorithms[name], correlation_of(problem, self._work.cpu)
        if not (algorithm.resized and self.is_roomy(name) and is_alike(self._work, work)):
            return None
        if (plan := algorithm.resized(self.plan(name), work)) is None:
            return None
        op: Op = _op_class(algorithm.op)(problem, plan)
        return op if 2 * op.workspace <= work.workspace else None

    def why_unsupported(self, name: str) -> str | None:
        """Say why an algorithm cannot run the problem, if it cannot."""
        if name not in self._reasons:
            wrong_shape = None if name in self._bounds else self._why_wrong_shape(name)
            self._reasons[name] = wrong_shape or self._why_too_large(name)
        return self._reasons[name]

    def _why_wrong_shape(self, name: str) -> str | None:
        if self.is_empty:
            return None if name == "direct" else "an empty array"
        return why_wrong_shape(self._algorithms[name], self._work)

    def _why_too_large(self, name: str) -> str | None:
        work, algorithm = self._work, self._algorithms[name]
        if self.is_empty:
            return None
        limit = max(work.workspace, WORKSPACE_FLOOR)
        if not self._any_fits(name, limit):
            needed, allowed = self.plan(name).scratch_bytes / 2**20, limit / 2**20
            return f"a smallest tile of {needed:.2f} MB, where the workspace has {allowed:.2f}"
        return self.why_unsupported("direct") if algorithm.may_recompute else None

    def _handicapped(self, name: str, cycles: float) -> float:
        factor, extra = self._algorithms[name].handicap
        return cycles * factor + extra

    def least_cycles(self, name: str) -> float:
        """Return a lower bound on `cycles`, without planning. It is infinite for a wrong shape."""
        if name not in self._bounds and not self._why_wrong_shape(name):
            least = 0 if self.is_empty else self._algorithms[name].least_cycles(self._work)
            self._bounds[name] = self._handicapped(name, estimate.shared_at_best(least, self._work))
        return self._bounds.get(name, math.inf)

    def cycles(self, name: str) -> float:
        """Return the estimate that an algorithm bids, which includes its handicaps."""
        if self.is_empty:
            return 0
        plan = self.plan(name)
        is_oversize = plan.scratch_bytes > self._work.workspace
        return self._handicapped(name, plan.cycles) * (_OVERSIZE_HANDICAP if is_oversize else 1)
