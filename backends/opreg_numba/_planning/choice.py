"""The algorithms, and the choice among them by estimated cost."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from opreg import Problem
from opreg_numba._planning import gather, pointwise, rows, strips, tilings, winograd
from opreg_numba._planning.correlation import Correlation, correlation_of
from opreg_numba._planning.cpu import Cpu

WINOGRAD_TILES = (2, 3, 4, 5, 6, 8)
# A transform must gain this much to be worth its rounding error and its longer compilation.
_TRANSFORM_HANDICAP = (1.03, 5000)
_MAX_OFFSET = 2**40


class Algorithm(NamedTuple):
    """Attributes:
    need: What it takes of a problem, in words.
    obstacle: Says what a problem has that it cannot take, if anything.
    least_cycles: A quick lower bound, which spares planning what cannot win.
    op: The module and the class that run a plan.
    """

    need: str
    obstacle: Callable[[Correlation], str | None]
    plan: Callable[[Correlation], Any]
    least_cycles: Callable[[Correlation], float]
    op: str
    is_transform: bool = False


def _not_depthwise(work: Correlation) -> str | None:
    return None if work.channels == 1 else f"{work.channels} channels in a group"


FORWARD = {
    "direct": Algorithm(
        "", lambda _: None, gather.plan_gather, gather.least_cycles, "gather.GatherOp"
    ),
    "depthwise": Algorithm(
        "one channel in each group",
        _not_depthwise,
        functools.partial(gather.plan_gather, is_depthwise=True),
        functools.partial(gather.least_cycles, is_depthwise=True),
        "gather.GatherOp",
    ),
    "pointwise": Algorithm(
        "a channels-first 1x1 layer with a vector of pixels",
        pointwise.obstacle,
        pointwise.plan_pointwise,
        pointwise.least_cycles,
        "pointwise.PointwiseOp",
    ),
    "rows": Algorithm(
        f"a stride of at most {rows.MAX_LANE_STRIDE} along the last axis",
        rows.obstacle,
        rows.plan_rows,
        rows.least_cycles,
        "rows.RowOp",
    ),
    "strips": Algorithm(
        "a channels-last depthwise layer with a vector of channels",
        strips.obstacle,
        strips.plan_strips,
        strips.least_cycles,
        "strips.StripOp",
    ),
    **{
        f"winograd{outputs}": Algorithm(
            f"a kernel that tiles of {outputs} can cover accurately",
            functools.partial(tilings.obstacle, outputs=outputs),
            functools.partial(winograd.plan_winograd, outputs=outputs),
            functools.partial(winograd.least_cycles, outputs=outputs),
            "winograd.WinogradOp",
            is_transform=True,
        )
        for outputs in WINOGRAD_TILES
    },
}


class Survey:
    """What each algorithm makes of one problem, worked out when first asked for."""

    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        self._problem = problem
        self._work = correlation_of(problem, cpu)
        self._algorithms = FORWARD
        self._plans: dict[str, Any] = {}
        self._obstacles: dict[str, str | None] = {}

    def plan(self, name: str) -> Any:
        if name not in self._plans:
            self._plans[name] = self._algorithms[name].plan(self._work)
        return self._plans[name]

    def obstacle(self, name: str) -> str | None:
        """Say why an algorithm cannot run the problem, if it cannot."""
        if name not in self._obstacles:
            self._obstacles[name] = self._find_obstacle(name)
        return self._obstacles[name]

    def _find_obstacle(self, name: str) -> str | None:
        work = self._work
        if 0 in self._problem.output.shape:
            return None if name == "direct" else "an empty output"
        if found := self._algorithms[name].obstacle(work):
            return found
        if max(max(a.stride, abs(a.dilate), abs(a.pad)) for a in work.axes) > _MAX_OFFSET:
            return f"a stride, dilation or pad above {_MAX_OFFSET}"
        if all(abs(axis.dilate) == 1 and axis.stride <= axis.taps for axis in work.axes):
            return None
        # A huge dilation over a huge pad would stage far more zeros than there is data.
        arrays = (*self._problem.inputs.values(), self._problem.output)
        room = 4 * sum(math.prod(spec.shape) for spec in arrays) * work.vectors.itemsize
        needed = self.plan(name).scratch_bytes
        if needed > max(work.workspace, room, 2**26):
            return f"a smallest tile of {needed >> 20} MB"
        return None

    def cycles(self, name: str) -> float:
        factor, extra = _TRANSFORM_HANDICAP if self._algorithms[name].is_transform else (1, 0)
        return float(self.plan(name).cycles * factor + extra)

    @functools.cached_property
    def fastest(self) -> str:
        """The name of the cheapest algorithm that may run, among those that fit the workspace."""
        if 0 in self._problem.output.shape:
            return "direct"
        work, is_strict = self._work, self._problem.accuracy == "strict"
        bounds = sorted(
            (algorithm.least_cycles(work) / work.threads, name)
            for name, algorithm in self._algorithms.items()
            if not (is_strict and algorithm.is_transform) and not self.obstacle(name)
        )
        best = (math.inf, math.inf, "")
        for bound, name in bounds:
            if (work.workspace, bound) < best[:2]:
                scratch = max(self.plan(name).scratch_bytes, work.workspace)
                best = min(best, (scratch, self.cycles(name), name))
        return best[2]


survey = functools.lru_cache(maxsize=16)(Survey)
