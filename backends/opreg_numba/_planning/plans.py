"""What the plans of the kernels that run the gather tile have in common."""

from dataclasses import dataclass

from opreg_numba._planning.boxes import Split
from opreg_numba._planning.buffers import Buffer
from opreg_numba._planning.correlation import Correlation
from opreg_numba._planning.panels import Panels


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
