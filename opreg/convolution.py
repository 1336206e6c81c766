"""For the author of a convolution's kernel: `Geometry.of(problem)` gives the sizes of a call."""

from opreg._operators.common.windows.axes import overlap
from opreg._operators.common.windows.pad_modes import padded_runs, source_positions
from opreg._operators.convolution.geometry import Geometry

__all__ = ["Geometry", "overlap", "padded_runs", "source_positions"]
__path__: list[str] = []  # stored pickles name modules below this one: see `_moved.py`
