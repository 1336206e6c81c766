"""What the plans of the kernels that run the gather tile have in common."""

from dataclasses import dataclass

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._conv.common.panels import Panels
from opreg_numba._micro.buffers import Buffer
from opreg_numba._runtime.boxes import Split


@dataclass
class BoxPlan:
    """How the work is cut into tasks, where a task stages its box, and what that costs."""

    cycles: float
    scratch_bytes: int
    threads: int
    work: Correlation
    panels: Panels
    split: Split
    source: Buffer
    target: Buffer


@dataclass
class PanelPlan(BoxPlan):
    """A plan that packs a weight: ahead of the tasks, or inside them if each panel is used once."""

    packs_in_task: bool
