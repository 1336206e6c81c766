"""Finds the box, groups and panels of a task from its number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opreg.sizes import largest
from opreg_numba._jit.ir import Int, Words, minimum
from opreg_numba._jit.records import Size
from opreg_numba._runtime.boxes import Split
from opreg_numba._target.sizes import ceil_div

# From the slowest digit to the fastest, so that consecutive tasks walk along memory.
_PLANAR_ORDER = (0, 4, 1, 2, 3, 5)
_INTERLEAVED_ORDER = (0, 1, 2, 3, 4, 5)


class Digit(NamedTuple):
    """One axis of the grid of tasks. A task's number has one digit for each axis.

    Along this axis, task n takes box number `n // divisor % boxes`.

    Attributes:
        last_start: The latest start of a box. Set below `extent`, it makes the last box overlap
            the one before instead of being cut short.
        points: The rows of the offset tables that one position on this axis stands for.
        row_step: How far apart those rows are.
    """

    divisor: Size
    boxes: Size
    size: Size
    extent: Size
    last_start: Size
    points: Size
    row_step: Size


def digits_of(
    split: Split, is_planar: bool, points: Sequence[int] = (1, 1, 1, 1), overlap: bool = False
) -> list[Digit]:
    extents, sizes = split
    digits: list[Any] = [None] * 6
    divisor = row_step = 1
    for axis in reversed(_PLANAR_ORDER if is_planar else _INTERLEAVED_ORDER):
        extent, size = extents[axis], sizes[axis]
        boxes = ceil_div(extent, size)
        if axis < 4:
            last = largest(extent - size, 0) if overlap and axis >= 2 else extent
            digits[axis] = Digit(divisor, boxes, size, extent, last, points[axis], row_step)
            row_step *= size * points[axis]
        else:
            digits[axis] = Digit(divisor, boxes, size, extent, extent, 0, 0)
        divisor *= boxes
    return digits


class Share(NamedTuple):
    """One task's part of the work.

    Attributes:
        box: Where it starts on the batch, z, y and x.
        amounts: How many positions it has on each.
        rows: The rows of the offset tables, up to the last that it needs.
    """

    box: Words
    amounts: list[Int]
    rows: Int
    groups: tuple[Int, Int]
    panels: tuple[Int, Int]


def share_of(digits: list[Digit], task: Int) -> Share:
    starts, amounts, rows = [], [], Int.of(1)
    for digit in (digits[axis] for axis in range(6)):
        starts.append(minimum(task // digit.divisor % digit.boxes * digit.size, digit.last_start))
        amounts.append(minimum(digit.size, digit.extent - starts[-1]))
        rows += (amounts[-1] * digit.points - 1) * digit.row_step
    groups, panels = ((starts[axis], starts[axis] + amounts[axis]) for axis in (4, 5))
    return Share(Words.on_stack(starts[:4]), amounts[:4], rows, groups, panels)
