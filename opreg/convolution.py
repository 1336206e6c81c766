"""For the author of a convolution's kernel: `Geometry.of(problem)` gives the sizes of a call."""

from opreg._operators.common.windows import overlap
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.pad_modes import padded_runs, source_positions

__all__ = ["Geometry", "overlap", "padded_runs", "source_positions"]
__path__: list[str] = []  # stored pickles name modules below this one: see `_moved.py`
