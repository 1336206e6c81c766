"""What all of pooling's loop nests do: combine runs of elements into a maximum or a sum."""

from collections.abc import Iterator
from typing import NamedTuple

from opreg_numba._jit.ir import Int, Pointer, Variable, Vector, loop, minimum
from opreg_numba._micro.copies import widths
from opreg_numba._micro.totals import MAX, SUM, Total
from opreg_numba._target.types import Vectors

# The most vectors that are combined side by side, which hides the loops around them.
BREADTH = 4


class Variant(NamedTuple):
    """What is known at compile time.

    Attributes:
        is_signed: For a maximum of bytes, whether they are int8.
        stride: For `pool_rows`, the stride of the outputs in a vector. At 0 it holds taps instead.
    """

    vectors: Vectors
    pool_type: str
    is_signed: bool = False
    stride: int = 0

    @property
    def total(self) -> Total:
        if self.vectors.itemsize == 1:
            larger = "smax" if self.is_signed else "umax"
            return Total(-128 * self.is_signed, lambda a, b: a.intrinsic(larger, b))
        return MAX if self.pool_type == "max" else SUM

    def nothing(self, lanes: int) -> Vector:
        """Return the value of a window without data."""
        return Vector.full(self.total.nothing, self.vectors._replace(lanes=lanes))


class Block:
    """Running totals, in registers, for `width` neighbouring elements."""

    def __init__(self, variant: Variant, width: int) -> None:
        self._variant, self._lanes = variant, min(width, variant.vectors.lanes)
        self._totals = {
            at: Variable(variant.nothing(self._lanes)) for at in range(0, width, self._lanes)
        }

    def take(self, source: Pointer) -> None:
        for at, total in self._totals.items():
            total.value = self._variant.total.combined(total.value, (source + at).load(self._lanes))

    def __iter__(self) -> Iterator[tuple[int, Vector]]:
        """Yield each total, after its offset in the block."""
        return ((at, total.value) for at, total in self._totals.items())


def block_widths(variant: Variant, run: Int) -> Iterator[int]:
    """Emit one branch for each width of a block, taken when it is the widest that fits the run."""
    return widths(BREADTH * variant.vectors.lanes, run)


def side_by_side(count: Int, breadth: int) -> Iterator[list[Int]]:
    """Emit a loop that takes `breadth` indices at a time. The last one fills up the last step."""
    for first in loop(0, count, breadth):
        yield [minimum(first + index, count - 1) for index in range(breadth)]
