"""Bounds from below the scale of every window in a block at once, in a few passes over it.

An output's scale is its sum of abs(x w). Where the bound covers the transform's error, as it does
for noise and most sound, no output of the block needs a second look.
"""

import numpy as np

from opreg_scipy._blocks import Array, over_channels
from opreg_scipy._spectra import BlockShape

_FEWEST_TAPS = 64  # shorter cells are too often small by chance
_LEVEL_SAMPLES = 64
_ROUNDED_DOWN = 0.99  # covers the rounding in the bound's own sums


class LeastScale:
    """The bound for a weight (groups, filters, channels, *taps), on blocks of one shape.

    A line is cut into cells of half the kernel's length, so that each window holds a whole cell.
    Take any level b, and let d be how far each abs(w) falls short of it. As abs(w) >= b - d, the
    Cauchy-Schwarz inequality gives, wherever the cell x lies in the window:

        scale >= b * sum(abs(x)) - norm(d) * norm(x)
    """

    def __init__(self, weight: Array, shape: BlockShape) -> None:
        magnitudes = np.abs(weight).reshape(*weight.shape[:3], -1)
        taps = magnitudes.shape[-1]
        self._totals = magnitudes.sum(-1)
        self._cell = (taps + 1) // 2 if shape.dilate == (1,) and taps >= _FEWEST_TAPS else 0
        if self._cell:
            some = np.sort(magnitudes[..., :: taps // _LEVEL_SAMPLES])
            level = some[..., some.shape[-1] // 4, None]
            shortfall = np.maximum(level - magnitudes, 0, dtype=np.float64)
            self._level = level * _ROUNDED_DOWN
            self._shortfall = np.sqrt(np.vecdot(shortfall, shortfall))[..., None]

    def by_least_sample(self, smallest: Array) -> Array:
        """Return (blocks, groups, filters), from the least magnitude in each plane of samples."""
        return over_channels(smallest, self._totals)

    def by_cells(self, blocks: Array, largest: Array) -> Array | float:
        """Return (blocks, groups, filters), or 0 where a block is not a line."""
        if not self._cell:
            return 0
        count = blocks.shape[-1] // self._cell
        cells = np.abs(blocks[..., : count * self._cell]).reshape(*blocks.shape[:3], count, -1)
        sums, norms = np.einsum("...i->...", cells), np.sqrt(np.vecdot(cells, cells))
        sums[largest < np.finfo(largest.dtype).tiny ** 0.25] = 0  # the squares may have underflowed
        bounds = self._level * sums[:, :, None] - self._shortfall * norms[:, :, None]
        least: Array = np.fmax(bounds, 0).sum(3).min(-1)
        return least
