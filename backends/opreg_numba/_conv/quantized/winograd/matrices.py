"""The whole-number matrices of F(2, 3) and F(4, 3), and the weights for which each is exact."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg_numba._conv.winograd.matrices import Matrix

_LARGEST_DATUM = 128  # the data is read as int8
_LARGEST_WEIGHT = 255  # less its zero point


class Tiling(NamedTuple):
    """The transforms of one axis, which give `scale` times the true results.

    Attributes:
        largest_sum: What a true sum must stay below. The scale's factors of 2 take the other bits.
    """

    data: Matrix
    kernel: Matrix
    result: Matrix
    scale: int
    largest_sum: int

    @property
    def side(self) -> int:
        """The outputs along one side of a tile."""
        return len(self.result)

    @property
    def points(self) -> int:
        """The values in the spectrum of a tile."""
        return len(self.data) ** 2

    def is_exact_for(self, weight: NDArray[Any]) -> bool:
        """Say whether the spectra and the sums of this centered weight fit, whatever the data."""
        magnitudes = np.abs(weight.reshape(len(weight), -1), dtype=np.int16)
        gain = max(sum(map(abs, row)) for row in self.kernel) ** 2
        spectrum, total = gain * int(magnitudes.max()), int(magnitudes.sum(1, np.int64).max())
        return spectrum < 2**15 and total * _LARGEST_DATUM < self.largest_sum


SMALL = Tiling(
    data=((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)),
    kernel=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
    result=((1, 1, 1, 0), (0, 1, -1, 1)),
    scale=2,
    largest_sum=2**29,
)
LARGE = Tiling(
    data=(
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    ),
    kernel=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
    result=((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 4)),
    scale=24,
    largest_sum=2**25,
)
# With no more than this many, the small tiling is exact for every weight.
MOST_CHANNELS = SMALL.largest_sum // (9 * _LARGEST_DATUM * _LARGEST_WEIGHT)
