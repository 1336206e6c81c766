"""What the plans of all algorithms have in common. Each algorithm adds fields of its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import Panels
from opreg_numba._micro.buffers import Buffer
from opreg_numba._runtime.boxes import Split


@dataclass
class Plan:
    """How a problem is cut into tasks, and what running them is estimated to take.

    Attributes:
        scratch_bytes: All the temporary memory of a call, beside one copy of the weight in panels.
    """

    cycles: float
    scratch_bytes: int
    threads: int
    work: Correlation
    split: Split


@dataclass
class TilePlan(Plan):
    """A plan that packs no panels and chooses its tile's shape. The split counts filters last."""

    tile: tuple[int, int]


@dataclass
class StagedPlan(Plan):
    """A plan whose tasks each work on a box of the source and of the target, in these buffers."""

    source: Buffer
    target: Buffer


@dataclass
class BoxPlan(StagedPlan):
    """A plan that runs the gather tile on each box, one panel of filters at a time."""

    panels: Panels


@dataclass
class PanelPlan(BoxPlan):
    """A plan that packs a weight: all ahead of the tasks, or each panel as a task needs it."""

    packs_in_task: bool


_Plan = TypeVar("_Plan", bound=Plan)


def cheapest(plans: Iterable[_Plan], workspace: int) -> _Plan:
    """Return the fastest plan that fits the workspace, or else the smallest."""
    return min(plans, key=lambda plan: (max(plan.scratch_bytes, workspace), plan.cycles))
