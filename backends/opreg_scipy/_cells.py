"""Bounds from below the scale of every window on a line at once, in three passes over it.

An output's scale is its sum of abs(x w). Where the bound covers the transform's error, as it does
for noise and most sound, no output of the block needs a second look.

The line is cut into cells of half the kernel's length, so that each window holds a whole cell.
Take any level b, and let d be how far each abs(w) falls short of it. As abs(w) >= b - d, the
Cauchy-Schwarz inequality gives, wherever the cell x lies in the window:

    scale >= b * sum(abs(x)) - norm(d) * norm(x)
"""

import numpy as np

from opreg.extend import Array
from opreg_scipy._blocks import dots
from opreg_scipy._spectra import BlockShape

_FEWEST_TAPS = 64  # shorter cells are too often small by chance
_ROUNDED_DOWN = 0.99  # covers the rounding in the bound's own sums


class Cells:
    """The bound for a weight (groups, filters, channels, taps)."""

    @staticmethod
    def suit(weight: Array, shape: BlockShape) -> bool:
        return shape.dilate == (1,) and weight.shape[-1] >= _FEWEST_TAPS

    def __init__(self, weight: Array) -> None:
        magnitudes, taps = np.abs(weight).astype(np.float64), weight.shape[-1]
        some = np.sort(magnitudes[..., :: taps // _FEWEST_TAPS])
        level = some[..., some.shape[-1] // 4, None]
        shortfall = np.maximum(level - magnitudes, 0)
        self._level = level * _ROUNDED_DOWN
        self._shortfall = np.sqrt(dots(shortfall, shortfall))[..., None]
        self._norms = np.sqrt(dots(magnitudes, magnitudes))
        self._ones = np.ones((taps + 1) // 2, weight.real.dtype)
        # Under this, a norm may be too small because its squares have underflowed.
        self._least_norm = float(np.finfo(weight.dtype).tiny) ** 0.25
        self._level[self._norms < self._least_norm] = 0

    def measure(self, blocks: Array) -> tuple[Array, Array]:
        """Return the least scale, and the sum over the channels of norm(block) * norm(w).

        Each is (blocks, groups, filters).
        """
        magnitudes, cell = np.abs(blocks), len(self._ones)
        end = blocks.shape[-1] // cell * cell
        cells, rest = (
            magnitudes[..., :end].reshape(*blocks.shape[:3], -1, cell),
            magnitudes[..., end:],
        )
        squares = dots(cells, cells)
        norms = np.sqrt(squares.sum(-1) + dots(rest, rest)) + self._least_norm
        bounds = self._level * dots(cells, self._ones)[:, :, None]
        bounds -= self._shortfall * (np.sqrt(squares[:, :, None]) + self._least_norm)
        return np.fmax(bounds, 0).sum(3).min(-1), dots(norms[:, :, None], self._norms)
