"""What the plans of all algorithms have in common. Each algorithm adds fields of its own."""

from dataclasses import dataclass

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import Panels
from opreg_numba._micro.buffers import Buffer
from opreg_numba._runtime.boxes import Split


@dataclass
class Plan:
    """How a problem is cut into tasks, and what running them is estimated to take.

    Attributes:
        scratch_bytes: The temporary memory of all the threads together.
    """

    cycles: float
    scratch_bytes: int
    threads: int
    work: Correlation
    split: Split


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
    """A plan that packs a weight: ahead of the tasks, or inside them if each panel is used once."""

    packs_in_task: bool
